package peers

import (
	"context"
	"errors"
	"io"
)

func prepareAeron(context.Context, string, io.Writer) ([]Peer, error) {
	return nil, errors.New("no " + layoutSingle + " or " + layoutProcesses + " layout is available")
}

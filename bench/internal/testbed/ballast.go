package testbed

import (
	"io"
	"math/rand/v2"

	"github.com/lockstep-rsm/lockstep/service"
)

// ballasted adds state that cannot be compressed to a service. Every replica draws the same bytes.
type ballasted struct {
	service.ClusteredService
	size  int64
	state []byte
}

func (b *ballasted) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	var source io.Reader = rand.NewChaCha8([32]byte{})
	if snapshot != nil {
		source = snapshot
	}
	b.state = make([]byte, b.size)
	if _, err := io.ReadFull(source, b.state); err != nil {
		return err
	}
	return b.ClusteredService.OnStart(c, snapshot)
}

func (b *ballasted) OnTakeSnapshot(w io.Writer) error {
	if _, err := w.Write(b.state); err != nil {
		return err
	}
	return b.ClusteredService.OnTakeSnapshot(w)
}

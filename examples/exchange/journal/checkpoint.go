package journal

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

// checkpoint is stored beside the reports. Their first Bytes are on disk, and hold the replies up to Progress.Reply.
type checkpoint struct {
	Name         string
	OrdersSHA256 string
	// Session is 0 until one has been opened, which is before any order is sent.
	Session client.SessionID
	// Incarnation is the cluster's history, of which the session and its numbers are.
	Incarnation client.Incarnation
	mark
	// Complete is set once the session has closed.
	Complete bool
}

func digest(orders []trading.Order) string {
	sum := sha256.New()
	var msg []byte
	for _, o := range orders {
		msg = wire.AppendOrder(append(msg[:0], byte(len(o.Account))), o)
		sum.Write(msg)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// load returns the zero checkpoint if there is none.
func load(path string) (c checkpoint, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return c, err
	}
	if err := json.Unmarshal(text, &c); err != nil || c.Session == 0 {
		return c, fmt.Errorf("%q is not a checkpoint: %w", path, cmp.Or(err, errors.New("it names no session")))
	}
	return c, nil
}

// store replaces the file whole, and returns once that would survive a power cut.
func (c checkpoint) store(path string) error {
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	if err := cmp.Or(json.NewEncoder(file).Encode(c), file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return cmp.Or(dir.Sync(), dir.Close())
}

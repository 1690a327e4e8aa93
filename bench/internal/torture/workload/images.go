package workload

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/service"
)

// WatchImages records every image that a node stores, as the file takes its name.
func WatchImages(fs vfs.FS, member service.MemberID, record history.Recorder) vfs.FS {
	// Pebble compares file systems with ==, which a struct with a function does not allow.
	return &imageWatcher{FS: fs, member: member, record: record}
}

type imageWatcher struct {
	vfs.FS
	member service.MemberID
	record history.Recorder
}

func (w *imageWatcher) Rename(from, to string) error {
	// The image that a diverged member leaves as evidence is elsewhere, and is meant to differ.
	if strings.HasSuffix(to, ".image") && w.PathBase(w.PathDir(to)) == datadir.ImageDir {
		file, err := w.Open(from)
		if err != nil {
			return err
		}
		defer file.Close()
		hash := sha256.New()
		if _, err := io.Copy(hash, file); err != nil {
			return err
		}
		w.record(Image{Member: w.member, Name: w.PathBase(to), Digest: hex.EncodeToString(hash.Sum(nil))})
	}
	return w.FS.Rename(from, to)
}

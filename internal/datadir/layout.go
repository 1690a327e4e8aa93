package datadir

import (
	"fmt"
	"log/slog"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/private"
)

// FormatVersion is the version of the layout.
const FormatVersion = 1

// The subdirectories.
const (
	StoreDir  = "store"
	LogDir    = "log"
	ImageDir  = "images"
	RaftDir   = "raft"
	StreamDir = "streams"
	// evidenceDir is there only if the node has diverged, and keeps it from starting again.
	evidenceDir = "diverged"
	// restoringDir is made before all else that a restore writes, and removed after. While it is there no node
	// starts, so the data beside it has never been used, and the next restore may remove that.
	restoringDir = "unfinished-restore"
)

// The files in StoreDir that are written without a sync: the member's latest votes on its output, how far it has acked,
// and how far it has written its service's log lines.
const (
	VotesFile = "votes"
	AcksFile  = "acks"
	LinesFile = "lines"
)

// dataDirs is every subdirectory that holds a node's data. The store is last, so that whoever moves them in this
// order and crashes leaves a directory that still has its identity.
func dataDirs() []string {
	return []string{evidenceDir, StreamDir, ImageDir, RaftDir, LogDir, StoreDir}
}

// Layout names the files of a data directory, which need not exist.
type Layout struct {
	FS   vfs.FS
	Root string
}

// Path is that of a subdirectory.
func (l Layout) Path(name string) string { return l.FS.PathJoin(l.Root, name) }

// InStore is the path of a file in StoreDir.
func (l Layout) InStore(name string) string { return l.FS.PathJoin(l.Path(StoreDir), name) }

// GrowingDirs lists the directories that take space. Each may be on a disk of its own.
func (l Layout) GrowingDirs() []string {
	return []string{l.Path(LogDir), l.Path(ImageDir), l.Path(RaftDir), l.Path(StreamDir)}
}

// exists is also false if the file system cannot say. That trouble shows when the next file is used.
func (l Layout) exists(name string) bool {
	_, err := l.FS.Stat(l.Path(name))
	return err == nil
}

// MakePrivate takes away the access that a copy, or a container's volume, has given to other users. It leaves the
// root alone, which the user may use for other things too.
func MakePrivate(l Layout, logger *slog.Logger) error {
	for _, name := range []string{StoreDir, LogDir, ImageDir, RaftDir, StreamDir} {
		changed, err := private.Tighten(l.Path(name), disk.IsForeign)
		if err != nil {
			return fmt.Errorf("making the data private: %w; give %s to the node's user", err, l.Root)
		}
		if changed {
			logger.Warn("other users had access to the node's data, and no longer have", "dir", l.Path(name))
		}
	}
	return nil
}

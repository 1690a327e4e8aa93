package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// Dragonboat ties its directory to a place: it keeps snapshots under the host's name, checks that name
// against a file, and records each snapshot's full path. A data directory must be free to move, and a
// container's name changes with every start, so the engine undoes all three.

// snapshotDepth is how many elements a snapshot file's path has below the host's directory.
const snapshotDepth = 5

// adoptDirectory makes dragonboat's directory this host's. It can be repeated after a crash.
func (e *Engine) adoptDirectory() error {
	files, dir := e.config.FS, e.config.Dir
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	e.hostDir = files.PathJoin(dir, host)
	names, err := files.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	for _, name := range names {
		path := files.PathJoin(dir, name)
		switch name {
		// These say nothing that the node's identity does not, and are written in a way that a power cut can tear.
		case "dragonboat.ds", "NODEHOST.ID":
			err = files.Remove(path)
		case host:
		default:
			// Only a host's directory has one for deployment 1.
			if _, notHosts := files.Stat(files.PathJoin(path, fmt.Sprintf("%020d", 1))); notHosts == nil {
				err = files.Rename(path, e.hostDir)
			}
		}
		if err != nil {
			return err
		}
	}
	return disk.SyncDir(files, dir)
}

// snapshotPath is where a snapshot file is now, given where it was written.
func (e *Engine) snapshotPath(recorded string) string {
	parts := strings.Split(filepath.ToSlash(recorded), "/")
	return filepath.Join(e.hostDir, filepath.Join(parts[max(len(parts)-snapshotDepth, 0):]...))
}

// checkSnapshotFile forestalls a panic on one of dragonboat's own goroutines.
func (e *Engine) checkSnapshotFile(db *logDB) error {
	s, err := db.GetSnapshot(0, 0)
	if err != nil || s.Index == 0 {
		return err
	}
	if err := e.checkFirstBlock(s.Filepath, int64(s.FileSize)); err != nil {
		return fmt.Errorf("the snapshot %s cannot be used: %w; put it back from a backup", s.Filepath, err)
	}
	return nil
}

// Dragonboat's snapshot file is a header, blocks that each end in a CRC-32, and a trailer.
const (
	fileHeaderBytes  = 1024
	fileBlockBytes   = 2<<20 + crc32.Size
	fileTrailerBytes = 16
)

// checkFirstBlock covers the block that dragonboat reads by itself. It reads the others through stoppableReader.
func (e *Engine) checkFirstBlock(path string, size int64) error {
	file, err := e.config.FS.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if info.Size() != size {
		return fmt.Errorf("it has %d bytes instead of %d", info.Size(), size)
	}
	block := make([]byte, min(size-fileHeaderBytes-fileTrailerBytes, fileBlockBytes))
	if _, err := file.ReadAt(block, fileHeaderBytes); err != nil {
		return err
	}
	if end := len(block) - crc32.Size; crc32.ChecksumIEEE(block[:end]) != binary.BigEndian.Uint32(block[end:]) {
		return errors.New("it fails its checksum")
	}
	return nil
}

package engine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// checkLogJoins notices the loss of the oldest segments, which the log by itself takes for a trim.
func checkLogJoins(entries *log.Log, snapshotIndex uint64) error {
	first, last := entries.Range()
	missing, newest := entries.Files()
	switch {
	case uint64(first) > snapshotIndex+1:
		return disk.Damagedf("segment %s is missing: the log starts at entry %d, and Raft needs it from %d", missing, first, snapshotIndex+1)
	case uint64(last) < snapshotIndex:
		return disk.Damagedf("the log ends in %s at entry %d, before Raft's snapshot at %d", newest, last, snapshotIndex)
	}
	return nil
}

// repairSnapshot makes Raft's snapshot file again if it is bad or gone. It is only an image and the committed
// entries after it, so any sound image will do that the log joins and that is not beyond the snapshot.
func (m *stateMachine) repairSnapshot(s *pb.Snapshot) error {
	if s.Index == 0 {
		return nil
	}
	fault := m.checkSnapshot(s)
	if fault == nil || errors.Is(fault, disk.ErrNewer) {
		return fault
	}
	files := m.files
	first, _ := m.log.Range()
	m.log.Commit(lockstep.Position(s.Index))
	inherited := s.FileSize == 0 && errors.Is(fault, os.ErrNotExist) // see Found
	// A log that is whole needs no image.
	for _, image := range append(slices.Clip(m.images.List()), snapshot.Image{}) {
		if uint64(image.Position) > s.Index || image.Position+1 < first {
			continue
		}
		err := disk.MakeDir(files, files.PathDir(s.Filepath))
		if err == nil {
			err = disk.Replace(files, s.Filepath, func(w io.Writer) error {
				return writeSnapshotFile(w, func(w io.Writer) error {
					return m.writeStream(w, snapshotPlan{image: image, last: lockstep.Position(s.Index)})
				})
			})
		}
		if errors.Is(err, snapshot.ErrDamaged) {
			continue
		}
		if err == nil {
			err = m.checkSnapshot(s)
		}
		if err != nil {
			return disk.Failedf("making Raft's snapshot %s again: %w", s.Filepath, err)
		}
		if !inherited {
			m.logger.Warn("Raft's snapshot could not be used, and has been made again", "file", s.Filepath, "error", fault)
		}
		return nil
	}
	if !errors.Is(fault, errBadSnapshot) && !errors.Is(fault, os.ErrNotExist) {
		return disk.Failedf("reading Raft's snapshot %s: %w", s.Filepath, fault)
	}
	return disk.Damagedf("Raft's snapshot %s cannot be used, and there is no image and log to make it from: %w", s.Filepath, fault)
}

// checkSnapshot reads the whole file. It also notes the size, which is not the log's if the file has been made again.
func (m *stateMachine) checkSnapshot(s *pb.Snapshot) error {
	f, err := openSnapshotFile(m.files, s.Filepath)
	if err != nil {
		return err
	}
	defer f.file.Close()
	var header streamHeader
	if err := binary.Read(io.NewSectionReader(f, streamStart, f.size), binary.LittleEndian, &header); err != nil {
		return err
	}
	switch {
	case header.Version != streamVersion:
		return disk.Newer(s.Filepath, int(header.Version), streamVersion)
	case header.Incarnation != m.clusterID || uint64(header.Last) != s.Index:
		return fmt.Errorf("it %w: it is another cluster's, or another snapshot's", errBadSnapshot)
	}
	for offset := int64(fileHeaderBytes); offset < f.size; offset += fileBlockBytes {
		if err := f.load(offset); err != nil {
			return err
		}
	}
	s.FileSize = uint64(f.size)
	return nil
}

package faults

import (
	"bytes"
	"errors"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

var anyStop = regexp.MustCompile(``)

func init() {
	// The worst case: a bare majority has the last messages, and all of it but the harmed member is the last to come back.
	addFault("harmed-disk", func(s *stage) {
		defer s.lockMembers()()
		quorum, absent := s.split(s.majority())
		i := s.random.IntN(len(quorum))
		victim, late := quorum[i], slices.Delete(slices.Clone(quorum), i, i+1)
		s.note("%d, with %v absent and %v late", victim, absent, late)
		s.kill(s.slots(absent)...)
		saved := s.copyDirectory(s.nodes[victim])
		s.wait(700*time.Millisecond, 1500*time.Millisecond)
		s.kill(s.slots(quorum)...)
		s.harm(victim, saved, func() {
			s.start(s.slots(append(absent, victim))...)
			s.wait(1200*time.Millisecond, 2*time.Second)
			s.start(s.slots(late)...)
		})
	})
}

// copyDirectory returns where it has put a copy, or nothing. Another fault may have the node run meanwhile, and change
// the files. That only adds to the harm.
func (s *stage) copyDirectory(node *slot) string {
	if s.random.IntN(2) == 0 {
		return ""
	}
	files, dir := s.files(node.program.Node.ID), node.program.Node.Dir
	defer s.freezeNodes(node.program.Node.ID)()
	if files.RemoveAll(dir+".copy") != nil {
		return ""
	}
	if copied, err := vfs.Clone(files, files, dir, dir+".copy", vfs.CloneSync); err != nil || !copied {
		return ""
	}
	return dir + ".copy"
}

// harm damages the end of a member's log, or puts back a copy of its directory, and has restart start the members that
// are down. It returns once the member is sound again, by itself or by a replacement.
func (s *stage) harm(id client.MemberID, saved string, restart func()) {
	node := s.nodes[id]
	defer s.unfit(id)()
	defer s.tolerate(anyStop, node)()
	s.history.Record(workload.Harmed{Member: id, OlderCopy: saved != ""})
	s.whileDown(node, func() error {
		files, dir := s.files(id), node.program.Node.Dir
		node.program.Node.Harmed = true
		if saved != "" {
			return errors.Join(files.RemoveAll(dir), files.Rename(saved, dir), disk.SyncDir(files, filepath.Dir(dir)))
		}
		return s.damageLogEnd(files, dir)
	})
	restart()
	isSound := func() bool {
		status := node.child.Load().status.Load()
		return status.Ready && !status.InDoubt && status.Role != client.NonVoter // one that repairs itself joins anew
	}
	if err := s.await("a harmed member to catch up or stop", func() bool { return isSound() || node.child.Load().hasEnded() }); err != nil {
		s.fail(err)
	}
	node.mu.Lock()
	node.program.Node.Harmed = false
	node.mu.Unlock()
	// A copy may be found out at any later time, by a peer that has met it in a later run.
	if saved != "" || !isSound() {
		s.wipe(node)
		defer s.supervise(node)()
		s.replace(id)
	}
}

// damageLogEnd may also take the note of the last ack, as a power cut could.
func (s *stage) damageLogEnd(files vfs.FS, dir string) error {
	if s.random.IntN(3) == 0 {
		if err := removeDurably(files, filepath.Join(dir, datadir.StoreDir, datadir.AcksFile)); err != nil {
			return err
		}
	}
	names, err := files.List(filepath.Join(dir, datadir.LogDir))
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range slices.Backward(names) {
		if filepath.Ext(name) != ".seg" {
			continue
		}
		path := filepath.Join(dir, datadir.LogDir, name)
		content, err := disk.ReadFile(files, path)
		if err != nil {
			return err
		}
		// A segment that is used again has old frames after the new. Each frame starts with its file's salt.
		const saltAt, headerBytes = 16, 64
		last := bytes.LastIndex(content, content[saltAt:saltAt+8])
		if last == saltAt {
			continue // the standby
		}
		if s.random.IntN(2) == 0 {
			content[last+s.random.IntN(headerBytes)] ^= 1 << s.random.IntN(8)
		} else {
			clear(content[max(last-s.random.IntN(4<<10), headerBytes):])
		}
		return overwrite(files, path, content)
	}
	return nil
}

// overwrite is durable, as are the faults' other changes to files, so that no later power cut undoes them.
func overwrite(files vfs.FS, path string, content []byte) error {
	file, err := files.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(content, 0)
	return errors.Join(err, file.Sync(), file.Close())
}

func removeDurably(files vfs.FS, path string) error {
	return errors.Join(files.RemoveAll(path), disk.SyncDir(files, filepath.Dir(path)))
}

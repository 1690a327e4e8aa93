package process

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/workload"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
)

var anyStop = regexp.MustCompile(``)

func init() {
	// The worst case: a bare majority has the last messages, and all of it but the harmed member is the last to come back.
	addFault("harmed-disk", func(s *stage) {
		s.reshaping.Lock()
		defer s.reshaping.Unlock()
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
	c, dir := node.child.Load(), node.role.Node.Dir
	c.signal(syscall.SIGSTOP)
	defer c.signal(syscall.SIGCONT)
	if errors.Join(os.RemoveAll(dir+".copy"), os.CopyFS(dir+".copy", os.DirFS(dir))) != nil {
		return ""
	}
	return dir + ".copy"
}

// harm damages the end of a member's log, or puts back a copy of its directory, and has restart start the members that
// are down. It returns once the member is sound again, by itself or by a replacement.
func (s *stage) harm(id client.MemberID, saved string, restart func()) {
	node := s.nodes[id]
	defer s.tolerate(anyStop, node)()
	s.history.Record(workload.Harmed{Member: id})
	s.whileDown(node, func() error {
		dir := node.role.Node.Dir
		node.role.Node.Harmed = true
		if saved != "" {
			return errors.Join(os.RemoveAll(dir), os.Rename(saved, dir))
		}
		return s.damageLogEnd(dir)
	})
	restart()
	isSound := func() bool {
		status := node.child.Load().status.Load()
		return status.Ready && !status.InDoubt
	}
	if err := s.await("a harmed member to catch up or stop", func() bool { return isSound() || node.child.Load().hasEnded() }); err != nil {
		s.fail(err)
	}
	node.mu.Lock()
	node.role.Node.Harmed = false
	node.mu.Unlock()
	// A copy may be found out at any later time, by a peer that has met it in a later run.
	if saved != "" || !isSound() {
		s.wipe(node)
		defer s.supervise(node)()
		s.replace(id)
	}
}

// damageLogEnd may also take the note of the last ack, as a power cut could.
func (s *stage) damageLogEnd(dir string) error {
	if s.random.IntN(3) == 0 {
		if err := os.Remove(filepath.Join(dir, datadir.StoreDir, datadir.AcksFile)); err != nil {
			return err
		}
	}
	segments, _ := filepath.Glob(filepath.Join(dir, datadir.LogDir, "*.seg")) // the pattern is valid
	for _, path := range slices.Backward(segments) {
		content, err := os.ReadFile(path)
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
		return os.WriteFile(path, content, 0o600)
	}
	return nil
}

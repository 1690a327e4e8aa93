package consensus

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// A node is low when it has less than MinFreeBytes. A low leader takes no more messages, so members whose
// disks fill alike all stay up, and go on when space returns. Snapshots are given up at half of that figure,
// and at a quarter a node stops, whatever its role.

const (
	spaceInterval = 100 * time.Millisecond
	// reliefInterval is how often a low leader looks for a member to take over.
	reliefInterval = 500 * time.Millisecond
)

// SnapshotReserve is the free space that a snapshot must leave.
func SnapshotReserve(minFreeBytes int64) int64 { return minFreeBytes / 2 }

// CheckSpace returns the least free space under some directories, and an error if a node cannot run with that.
func CheckSpace(fs vfs.FS, dirs []string, minFreeBytes int64) (int64, error) {
	least := int64(math.MaxInt64)
	for _, dir := range dirs {
		if least = min(least, disk.Free(fs, dir)); least < minFreeBytes/4 {
			return least, fmt.Errorf("the disk of %s is nearly full: %d bytes are free, which is below a quarter of min_free_bytes (%d); "+
				"free some space, then start the node again", dir, least, minFreeBytes)
		}
	}
	return least, nil
}

// watchDisk has a goroutine of its own, since neither the loop nor a snapshot may delay it, nor it them.
func (m *Module) watchDisk() {
	ticker := time.NewTicker(spaceInterval)
	defer ticker.Stop()
	for {
		if err := cmp.Or(m.config.Engine.Store.Err(), m.config.Streams.Store.Err(), m.judgeSpace(), m.config.CheckFiles()); err != nil {
			m.stop(err)
		}
		select {
		case <-m.ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (m *Module) judgeSpace() error {
	c, wasLow := m.config, m.lowOnSpace.Load()
	// A node that is low needs an eighth more to recover, so that it does not flap.
	enough := c.MinFreeBytes
	if wasLow {
		enough += c.MinFreeBytes / 8
	}
	free, err := CheckSpace(c.Engine.FS, c.Dirs, c.MinFreeBytes)
	if free < enough {
		if err := m.log.ReleaseSpares(); err != nil {
			return err
		}
		free, err = CheckSpace(c.Engine.FS, c.Dirs, c.MinFreeBytes)
	}
	switch low := free < enough; {
	case err != nil:
		return err
	case low && !wasLow:
		m.logger.Warn("the disk is low on space: this node takes no messages while it leads, and stops if the disk goes on filling; free some space",
			"free_bytes", free, "resumes_at", c.MinFreeBytes+c.MinFreeBytes/8, "stops_at", c.MinFreeBytes/4)
	case wasLow && !low:
		m.logger.Info("the disk has space again", "free_bytes", free)
	}
	m.lowOnSpace.Store(free < enough)
	m.meters.freeBytes.Store(free)
	return nil
}

// seekRelief has a low leader hand over to a member that is not low. If there is none, it asks for as many
// snapshots as let every member trim its whole log.
func (m *Module) seekRelief() {
	ticker := time.NewTicker(max(reliefInterval, 2*m.config.Engine.ElectionTimeout))
	defer ticker.Stop()
	// snapshots counts those asked for while the log has ended in segment. More would free nothing.
	for snapshots, segment := 0, uint64(0); ; {
		select {
		case <-m.ctx.Done():
			return
		case <-ticker.C:
		}
		low, end := m.lowOnSpace.Load(), m.log.End()
		if !low || end.Segment != segment {
			snapshots, segment = 0, end.Segment
		}
		if !low || m.view.get().leader != m.member {
			continue
		}
		if _, err := m.handOver(m.ctx, handover{why: "the disk is low on space", once: true}); err == nil {
			continue
		}
		m.mu.Lock()
		if l := m.leadership; l != nil && l.sequencer.started && len(l.actions) == 0 && m.agent.wanted.taker == 0 && snapshots < keptImages {
			m.requestSnapshot(l)
			snapshots++
		}
		m.mu.Unlock()
	}
}

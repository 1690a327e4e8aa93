package monitor

import (
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/mark"
	"github.com/lockstep-rsm/lockstep/internal/timeline"
)

const (
	// timelineFile is in the data directory. It is a storedTimeline in JSON, and gzip gives that a checksum.
	timelineFile = "timeline"
	// savePause comes between two writes of it.
	savePause = time.Second
)

type storedTimeline struct {
	Cluster ids.Cluster      `json:"cluster"`
	Events  []timeline.Event `json:"events"`
}

// Timeline is the node's copy of the cluster's. The monitor stores it, and records the node's starts and ends in it.
func (m *Monitor) Timeline() *timeline.Recorder { return &m.timeline }

func (m *Monitor) timelinePath() string { return m.config.FS.PathJoin(m.config.Dir, timelineFile) }

// beginTimeline comes after the mark's first write, which finds out whether the last run has crashed.
func (m *Monitor) beginTimeline() {
	// The other members have what a missing or damaged file had.
	stored, err := m.loadTimeline()
	if err != nil || stored.Cluster != m.cluster {
		stored.Events = nil
	}
	known := map[timeline.Key]bool{}
	for _, e := range stored.Events {
		known[e.Key] = true
		if e.Provisional && cmp.Or(e.Witness, e.Member) == m.config.Member {
			m.timeline.Record(e) // its run never learnt cluster time, but this one may
		} else {
			m.timeline.Add(e)
		}
	}
	var troubles []lockstep.Trouble
	m.mark.Change(func(k *lockstep.Mark) { troubles = k.Errors })
	for _, trouble := range troubles {
		// The mark keeps old crashes too. To date one again would go by how far off the clock is today.
		key := timeline.Key{Kind: timeline.Crashed, Member: m.config.Member, ID: uint64(trouble.Last.UnixNano())}
		if mark.IsCrash(trouble) && !known[key] {
			m.record(timeline.Crashed, trouble.Last, "crashed, just after this heartbeat", trouble.Text)
		}
	}
	m.record(timeline.Started, m.started, "started", "")
}

func (m *Monitor) endTimeline(cause error) {
	if cause != nil {
		m.record(timeline.Failed, time.Now(), "stopped with an error", cause.Error())
	} else {
		m.record(timeline.Stopped, time.Now(), "stopped in order", "")
	}
	m.saveTimeline()
}

func (m *Monitor) record(kind timeline.Kind, at time.Time, what, details string) {
	self := m.config.Member
	m.timeline.Record(timeline.Event{Key: timeline.Key{Kind: kind, Member: self}, Time: at, Text: fmt.Sprintf("Member %d %s", self, what), Details: details})
}

func (m *Monitor) loadTimeline() (stored storedTimeline, _ error) {
	file, err := m.config.FS.Open(m.timelinePath())
	if err != nil {
		return stored, err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return stored, err
	}
	content, err := io.ReadAll(io.LimitReader(unzipped, 6*timeline.MaxBytes)) // JSON may make six bytes of one
	if err != nil {
		return stored, err
	}
	err = json.Unmarshal(content, &stored)
	return stored, err
}

// keepTimeline has a goroutine of its own, so that a slow sync delays no heartbeat.
func (m *Monitor) keepTimeline() {
	for saved := timeline.Version(0); ; saved = m.saveTimeline() {
		select {
		case <-m.stop:
			return
		case <-time.After(savePause):
		}
		select {
		case <-m.stop:
			return
		case <-m.timeline.Changed(saved):
		}
	}
}

// saveTimeline returns the version that it has written, or 0. It logs the first of a series of failures, and the node goes on.
func (m *Monitor) saveTimeline() timeline.Version {
	events, version := m.timeline.Since(0)
	err := disk.Replace(m.config.FS, m.timelinePath(), func(to io.Writer) error {
		zipped := gzip.NewWriter(to)
		return errors.Join(json.NewEncoder(zipped).Encode(storedTimeline{m.cluster, events}), zipped.Close())
	})
	if failedBefore := m.timelineFails.Swap(err != nil); err == nil {
		return version
	} else if !failedBefore {
		m.config.Logger.Warn("cannot write the timeline, so a restart may forget some of it", "dir", m.config.Dir, "error", err)
	}
	return 0
}

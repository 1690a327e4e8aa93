package server

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
)

// rateWindow is the least time that a rate is averaged over. The most is twice that.
const rateWindow = 2 * time.Second

// clientList is a node's readers and watchers, for an operator to see. The zero value is empty.
type clientList struct {
	mu   sync.Mutex
	open map[*listedClient]struct{}
}

// add lists a client until remove is called.
func (l *clientList) add(info lockstep.ClientInfo, now time.Time) (_ *listedClient, remove func()) {
	c := &listedClient{info: info, recent: traffic{since: now}, earlier: traffic{since: now}}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open == nil {
		l.open = map[*listedClient]struct{}{}
	}
	l.open[c] = struct{}{}
	return c, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.open, c)
	}
}

// describe is in no order.
func (l *clientList) describe(self lockstep.MemberID, now time.Time) []lockstep.ClientInfo {
	l.mu.Lock()
	open := slices.Collect(maps.Keys(l.open))
	l.mu.Unlock()
	rows := make([]lockstep.ClientInfo, len(open))
	for i, c := range open {
		rows[i] = c.describe(now)
		rows[i].Member = self
	}
	return rows
}

// listedClient is one row. Its connection updates it once for a frame.
type listedClient struct {
	mu   sync.Mutex
	info lockstep.ClientInfo
	// recent is the present window, and earlier the one that ended when it began.
	recent, earlier traffic
}

type traffic struct {
	since        time.Time
	items, bytes uint64
}

// sent counts a frame of events, an answer or an update.
func (c *listedClient) sent(now time.Time, items uint64, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance(now)
	c.recent.items += items
	c.recent.bytes += uint64(bytes)
}

func (c *listedClient) advance(now time.Time) {
	switch age := now.Sub(c.recent.since); {
	case age >= 2*rateWindow:
		c.earlier, c.recent = traffic{since: now.Add(-rateWindow)}, traffic{since: now}
	case age >= rateWindow:
		c.earlier, c.recent = c.recent, traffic{since: c.recent.since.Add(rateWindow)}
	}
}

func (c *listedClient) setName(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.info.Name = name
}

func (c *listedClient) acked(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.info.LastAck = now.UTC()
}

func (c *listedClient) describe(now time.Time) lockstep.ClientInfo {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.advance(now)
	// A new connection's first frame is no flood.
	info, seconds := c.info, max(now.Sub(c.earlier.since), time.Second).Seconds()
	info.Rate, info.ByteRate = float64(c.earlier.items+c.recent.items)/seconds, float64(c.earlier.bytes+c.recent.bytes)/seconds
	return info
}

// Clients returns this member's readers and watchers, in no order.
func (r *Replica) Clients(self lockstep.MemberID) []lockstep.ClientInfo {
	return r.clients.describe(self, time.Now())
}

func (c *Commands) listReaders(*request) (any, error) { return inParts(c.Replica.Clients(c.Self)), nil }

package status

import (
	"context"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/timeline"
)

const (
	// newsInterval is the longest that a member keeps a caller waiting for news.
	newsInterval = time.Second
	// newsPause comes between two questions, so that a flood of events is not a flood of calls.
	newsPause = 50 * time.Millisecond
	// lostAfter is how long calls must go on failing for a member to count as lost. One failure may be the caller's own
	// doing, as when its process has been frozen.
	lostAfter = time.Second
)

// newsCall waits until a member's timeline is past a version.
var newsCall = peer.Method[timeline.Version, news]{Name: "timeline", MaxBytes: timeline.MaxBytes}

type news struct {
	Events  []timeline.Event
	Version timeline.Version
	// Page is as in peer.Status.
	Page string
}

// Contacts keeps a call going to each other member. That merges their timelines into this member's, and shows when one
// stops answering. It needs no leader, so it goes on through an incident.
type Contacts struct {
	Self     lockstep.MemberID
	Page     string
	Timeline *timeline.Recorder
	Dial     peer.Dialer

	mu    sync.Mutex
	peers map[lockstep.MemberID]contact
}

// contact is what is known of a member that has answered in this run.
type contact struct {
	page string
	// heard is its last answer, and failed the first failure since, or zero.
	heard, failed time.Time
	lost          bool
}

// Serve has a server answer the other members.
func (c *Contacts) Serve(server *peer.Server) {
	newsCall.Handle(server, func(ctx context.Context, _ ids.Replica, after timeline.Version) (news, error) {
		select {
		case <-c.Timeline.Changed(after):
		case <-time.After(newsInterval):
		case <-ctx.Done():
			return news{}, ctx.Err()
		}
		events, version := c.Timeline.Since(after)
		return news{Events: events, Version: version, Page: c.Page}, nil
	})
}

// Follow is one call to a member. It lasts until it fails, or the context ends.
func (c *Contacts) Follow(ctx context.Context, member lockstep.MemberID) error {
	err := c.listen(ctx, member)
	c.update(member, func(p *contact) {
		if ctx.Err() != nil { // it has been removed, or this node stops
			*p = contact{}
		} else if !p.heard.IsZero() {
			c.noteFailure(member, p)
		}
	})
	return err
}

func (c *Contacts) listen(ctx context.Context, member lockstep.MemberID) error {
	call, err := newsCall.Open(ctx, c.Dial, member)
	if err != nil {
		return err
	}
	defer call.Close()
	for after := timeline.Version(0); ; dial.Pause(ctx, newsPause) {
		answer, err := call.Ask(after)
		if err != nil {
			return err
		}
		after = answer.Version
		c.Timeline.Add(answer.Events...)
		c.update(member, func(p *contact) {
			if p.lost {
				c.record(timeline.Found, member, time.Now())
			}
			*p = contact{page: answer.Page, heard: time.Now()}
		})
	}
}

// noteFailure dates a loss when the call broke, or when an answer was due, if that was earlier.
func (c *Contacts) noteFailure(member lockstep.MemberID, p *contact) {
	if p.failed.IsZero() {
		p.failed = time.Now()
	}
	if !p.lost && time.Since(p.failed) >= lostAfter {
		p.lost = true
		c.record(timeline.Lost, member, p.heard.Add(min(p.failed.Sub(p.heard), newsInterval)))
	}
}

func (c *Contacts) record(kind timeline.Kind, member lockstep.MemberID, at time.Time) {
	c.Timeline.Record(timeline.Event{Key: timeline.Key{Kind: kind, Member: member, Witness: c.Self}, Time: at})
}

func (c *Contacts) update(member lockstep.MemberID, change func(*contact)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.peers == nil {
		c.peers = map[lockstep.MemberID]contact{}
	}
	p := c.peers[member]
	change(&p)
	c.peers[member] = p
}

// pageOf is where a member's status page was when it last answered, or empty.
func (c *Contacts) pageOf(member lockstep.MemberID) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.peers[member].page
}

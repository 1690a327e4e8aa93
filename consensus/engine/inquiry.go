package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/transport"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/roster"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

// Raft says nothing to a node that is not in it. Such a node inquires, of any member, where it stands: that
// is how it learns that it is invited or removed, and how a new directory claims its invitation.

const (
	maxInquiryBytes  = 4 << 10
	maxStandingBytes = 4 << 20
	// claimLife is how long a claim stands. Its node repeats it far more often.
	claimLife = 2 * time.Second
)

type inquiry struct {
	// Claim is set by a node that runs on a joiner's directory, and says where it listens.
	Claim *roster.Address `json:"claim,omitempty"`
}

// Standing is a member's answer to an inquiry.
type Standing struct {
	// From and Directory are the answering member's. Leads says that it takes itself for the leader.
	From      ids.Replica   `json:"from"`
	Directory ids.Directory `json:"directory"`
	Leads     bool          `json:"leads"`
	// History is higher after each restore, and 0 until the member's service has reached the present one.
	History ids.Incarnation `json:"history"`
	// Changed is that of the membership by which it answers. Positions compare only within a history.
	Changed ids.Position `json:"changed"`
	// Removed says that the replica which asks will never take part again.
	Removed bool `json:"removed"`
	// Invitation is the one that is open for its member, or 0.
	Invitation ids.Replica `json:"invitation"`

	// The rest is what a joiner needs. It is left out unless the asker is invited, or is in.
	Incarnation ids.Incarnation               `json:"incarnation,omitempty"`
	Founders    []ids.Member                  `json:"founders,omitempty"`
	Quarantine  []batch.Quarantine            `json:"quarantine,omitempty"`
	Addresses   map[ids.Member]roster.Address `json:"addresses,omitempty"`
}

// Claim is a running node's wish to take up an invitation.
type Claim struct {
	Replica ids.Replica
	Address roster.Address
	at      time.Time
}

// claims has the latest for each open invitation.
type claims struct {
	mu     sync.Mutex
	latest map[ids.Replica]Claim
}

// ClaimOf returns the claim on an invitation, if a node has just made one.
func (e *Engine) ClaimOf(invitation ids.Replica) (Claim, bool) {
	e.claims.mu.Lock()
	defer e.claims.mu.Unlock()
	claim, found := e.claims.latest[invitation]
	return claim, found && time.Since(claim.at) < claimLife
}

func (e *Engine) noteClaim(invitation ids.Replica, claim Claim) error {
	_, clientErr := settings.CheckAddress("client_address", claim.Address.Client)
	_, peerErr := settings.CheckAddress("peer_address", claim.Address.Peer)
	if err := errors.Join(clientErr, peerErr); err != nil {
		return err
	}
	e.claims.mu.Lock()
	defer e.claims.mu.Unlock()
	latest := map[ids.Replica]Claim{invitation: claim}
	for other, earlier := range e.claims.latest {
		if other != invitation && time.Since(earlier.at) < claimLife {
			latest[other] = earlier
		}
	}
	e.claims.latest = latest
	return nil
}

// answerInquiry is given replica 0 for an asker that has no directory of this incarnation.
func (e *Engine) answerInquiry(conn io.ReadWriter, member ids.Member, asker ids.Replica) error {
	var q inquiry
	if err := json.NewDecoder(io.LimitReader(conn, maxInquiryBytes)).Decode(&q); err != nil {
		return err
	}
	c, m := e.config, e.membership()
	s := Standing{From: e.replica(), Directory: c.Directory, Leads: e.contact.leads(), Changed: m.Changed, Removed: m.Removed[asker]}
	if _, s.Invitation = m.Of(member); c.History != nil {
		s.History = c.History()
	}
	if s.Invitation != 0 || m.Has(asker) {
		s.Incarnation, s.Founders, s.Quarantine = c.Transport.Cluster.Incarnation, c.Founders, c.Quarantine
		s.Addresses = map[ids.Member]roster.Address{}
		for _, id := range c.Transport.Roster.Members() {
			s.Addresses[id] = c.Transport.Roster.Address(id)
		}
	}
	switch {
	case s.Invitation == 0 || asker.IsFounder() || asker.IsInvitation() || m.Has(asker) || s.Removed:
	case asker.IsStandby() != s.Invitation.IsStandby():
		// It was made for an invitation that has been withdrawn. Only the leader is sure that it was never added.
		s.Removed = s.Leads
	case q.Claim != nil:
		if err := e.noteClaim(s.Invitation, Claim{Replica: asker, Address: *q.Claim, at: time.Now()}); err != nil {
			return err
		}
	}
	return json.NewEncoder(conn).Encode(s)
}

// Contact is a peer address at which a member may be.
type Contact struct {
	Member  ids.Member
	Address string
}

// Inquire asks each contact, for a node that has not started. It returns the best-informed
// answer that has come when all have been tried, or the leader has answered, or the context ends.
// A node that knows no incarnation is also answered by members that are left over from before a restore, and even by
// a leader of those. So it hears all, and goes by the latest history.
func Inquire(ctx context.Context, c transport.Config, contacts []Contact) (best Standing, answered bool) {
	t, blank := transport.New(c), c.Cluster.Incarnation == 0
	var asking sync.WaitGroup
	defer asking.Wait()
	defer t.Cut()
	answers := make(chan Standing, len(contacts))
	for _, to := range contacts {
		asking.Go(func() { answers <- inquire(ctx, t, to.Member, to.Address, inquiry{}) })
	}
	for range contacts {
		select {
		case s := <-answers:
			order := cmp.Compare(s.Changed, best.Changed)
			if blank {
				order = cmp.Or(cmp.Compare(s.History, best.History), order)
			}
			if s.From != 0 && (!answered || order > 0) {
				best, answered = s, true
			}
			if s.Leads && order >= 0 && !blank {
				return best, answered
			}
		case <-ctx.Done():
			return best, answered
		}
	}
	return best, answered
}

// inquire returns a zero Standing if there is no answer.
func inquire(ctx context.Context, t *transport.Transport, member ids.Member, address string, q inquiry) (s Standing) {
	if t.Inquire(ctx, member, address, func(peer io.ReadWriter) error {
		if err := json.NewEncoder(peer).Encode(q); err != nil {
			return err
		}
		return json.NewDecoder(io.LimitReader(peer, maxStandingBytes)).Decode(&s)
	}) != nil {
		return Standing{}
	}
	return s
}

package core

import (
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/schema"
)

// lastReportTime lets the last report of a replica that has diverged reach the others.
const lastReportTime = 100 * time.Millisecond

// Confirmation acts on what this replica's confirm.Tally finds.
type Confirmation struct {
	node  *node
	lag   *Lag
	tally *confirm.Tally

	stall   stallWatch
	dispute imageDispute
	// stopping is how long ago this replica diverged.
	stopping time.Duration
	// warned is about a divergence that the config says to ignore.
	warned bool
}

func newConfirmation(n *node, lag *Lag) Confirmation {
	return Confirmation{node: n, lag: lag, tally: confirm.NewTally(n.config.Tally)}
}

// Verdict is where confirmation stands after an input.
type Verdict struct {
	// Released is the last entry whose output may leave the node. The caller lets it out.
	Released lockstep.Position
	// HasBallot says that there are votes to store, and then to cast.
	HasBallot bool
	// Diverged says that the agent must apply nothing more.
	Diverged bool
}

// Update gives the tally an input. Unlike other inputs it needs no Observe before it, and no Advance after.
func (c *Confirmation) Update(input func(*confirm.Tally)) Verdict {
	n, before := c.node, c.tally.Report()
	input(c.tally)
	after := c.tally.Report()
	// Followers learn what is confirmed from the leader, so only there is that news by itself.
	if after.Votes.Last != before.Votes.Last || after.Image != before.Image || after.Round != before.Round ||
		after.Diverged != before.Diverged || (after.Confirmed != before.Confirmed && n.Raft.Leader == n.self) {
		n.out.ReportChanged = true
	}
	if d := c.tally.Divergence(); d != nil {
		c.onDivergence(d)
	}
	return c.Verdict()
}

// Verdict is the latest.
func (c *Confirmation) Verdict() Verdict {
	return Verdict{Released: c.tally.Released(), HasBallot: c.tally.HasBallot(), Diverged: c.node.diverged != nil}
}

// Report is for the other members. Its votes are valid until the next input.
func (c *Confirmation) Report() confirm.Report { return c.tally.Report() }

// Ballot gives the votes that are to be stored, if there are any. They count once Update has given them to Cast.
func (c *Confirmation) Ballot(into *confirm.Report) bool {
	due := c.tally.HasBallot()
	if due {
		c.tally.Ballot(into)
	}
	return due
}

func (c *Confirmation) onDivergence(d *lockstep.Divergence) {
	switch n := c.node; {
	case n.config.Tally.Ignore && !c.warned:
		c.warned = true
		n.warn("this replica goes on, since ignore_divergence is set", "finding", d.Error())
	case !n.config.Tally.Ignore && n.diverged == nil:
		d.Replay = !c.lag.HasCaughtUp()
		n.diverged, n.out.Diverged, n.out.HandOver = d, d, n.Raft.Leader == n.self
		n.resign()
	}
}

// stopAfterDivergence stops the node once its last report has had time to leave, and it has handed over or has tried for
// an election's time.
func (c *Confirmation) stopAfterDivergence() {
	n := c.node
	leads := n.Raft.Leader == n.self
	if (!leads && c.stopping > lastReportTime) || c.stopping > n.config.ElectionTimeout {
		n.stop(n.diverged)
		return
	}
	n.out.HandOver = leads
	c.stopping += SweepInterval
}

// onAction has the members vote on an image that each of them takes. That releases no output.
func (c *Confirmation) onAction(e control.ActionApplied) {
	if e.Request.Action != schema.ActionSnapshot || e.Request.Taker != 0 || e.Err != nil {
		return
	}
	if digest, found := c.node.config.Storage.ImageDigest(e.Position); found {
		c.Update(func(t *confirm.Tally) { t.TookImage(confirm.Image{Position: e.Position, Digest: digest}) })
	}
}

func (c *Confirmation) sweep() {
	c.stall.sweep(c.node, c.tally.Wait())
	if l := c.node.leadership; l != nil {
		c.dispute.sweep(l)
	}
}

// Stall says why output has waited for a second or longer. Its Position is 0 if none has.
func (c *Confirmation) Stall() confirm.Wait { return c.stall.reason }

// Disputed reports whether replicas differ, with no majority for any, and no operator has resumed in spite of it.
func (c *Confirmation) Disputed() bool {
	image, final := c.tally.ImageDispute()
	return !c.node.config.Tally.Ignore && (c.tally.Wait().Disputed != 0 || (image != 0 && !final))
}

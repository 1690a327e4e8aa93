package server

import (
	"context"
	"log/slog"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	driftInterval = 10 * time.Second
	// driftReminder is how many comparisons lie between two warnings.
	driftReminder = 6
)

var rulesCall = peer.Method[struct{}, string]{Name: "access-rules", MaxBytes: 1 << 10}

// RulesDrift warns when members go by different access rules. Each applies its own, so a client that one has cut moves
// to another, whose file may be out of date or broken. Nobody can tell which is right, so nothing is copied.
type RulesDrift struct {
	// Digest identifies the rules that this member has in force.
	Digest func() string
	Others func() []lockstep.MemberID
	Dial   peer.Dialer
	Logger *slog.Logger
}

// Serve answers the other members. Call it before they are let in.
func (d *RulesDrift) Serve(calls *peer.Server) {
	rulesCall.Handle(calls, func(context.Context, ids.Replica, struct{}) (string, error) { return d.Digest(), nil })
}

// Run compares until the context ends. A difference must be seen twice, since files are replaced one after another.
func (d *RulesDrift) Run(ctx context.Context) {
	for seen := 0; dial.Pause(ctx, driftInterval); {
		differing := d.differing(ctx)
		if len(differing) == 0 {
			seen = 0
			continue
		}
		seen++
		if seen%driftReminder == 2 {
			d.Logger.Warn("other members have other access rules in force, so a client that one refuses may be served by another; "+
				"give all the same access file", "peers", differing)
		}
	}
}

// differing leaves out members that do not answer.
func (d *RulesDrift) differing(ctx context.Context) (members []lockstep.MemberID) {
	for _, member := range d.Others() {
		asking, cancel := context.WithTimeout(ctx, driftInterval)
		theirs, err := rulesCall.Call(asking, d.Dial, member, struct{}{})
		cancel()
		if err == nil && theirs != d.Digest() {
			members = append(members, member)
		}
	}
	return members
}

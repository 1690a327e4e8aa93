package offline

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/service"
)

// replayer stands in for the consensus module, the log and the image store of a real agent, and lets it
// have one entry at a time.
type replayer struct {
	options ReplayOptions
	files   vfs.FS
	dir     *datadir.View
	records *records
	last    service.LogPosition
	result  *ReplayResult
	// recordsEnd is the last entry that records is good for.
	recordsEnd service.LogPosition
	// forState is set for Rebuild.
	forState bool

	agent *service.ClusteredServiceAgent
	link  *control.Link
	// allowed is the agent's commit position.
	allowed service.LogPosition
	batch   batch.Batch
	// saveErr is a failure of the disk under options.SaveImages.
	saveErr error
}

func (r *replayer) CommitPosition() service.LogPosition { return r.allowed }

func (r *replayer) Committed() <-chan struct{} { return nil }

func (r *replayer) Read(position service.LogPosition) (control.Entry, bool, error) {
	entry, err := r.dir.Read(position)
	return entry, err == nil, err
}

func (r *replayer) run(ctx context.Context, factory func() service.ClusteredService) error {
	result := r.result
	r.link, r.allowed = control.NewLink(), result.From
	// The agent is no member, so it never leads, and is named for no snapshot.
	r.agent = service.NewAgent(service.AgentConfig{
		Cluster: r.dir.Cluster(), Log: r, Images: r, Streams: stream.Discard{}, Link: r.link, Quarantine: r.dir.Quarantine,
		Observer: control.LogAll(r.options.Logger),
		Factory: func() service.ClusteredService {
			result.Service = factory()
			return result.Service
		},
	})
	if err := r.command(control.JoinLog{Image: result.From}); err != nil {
		return err
	}
	r.noteProgress()
	if r.isLate(r.link.Progress().Time) && result.From > 0 {
		return fmt.Errorf("%s is before the image at %d, from which the replay starts; its cluster time is %s",
			r.options.Until.Format(time.RFC3339Nano), result.From, result.Time.Format(time.RFC3339Nano))
	}
	if since := r.options.Since; !since.IsZero() && result.From > 0 && !result.Time.Before(since) {
		return fmt.Errorf("%s reaches back only to the image at %d, whose cluster time is %s", r.options.Dir, result.From, result.Time.Format(time.RFC3339Nano))
	}
	for {
		if err := r.checkImage(); err != nil || result.To == r.last {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if late, err := r.nextIsLate(); late || err != nil {
			return err
		}
		if r.allowed == r.recordsEnd {
			if err := r.readRecords(ctx, r.allowed); err != nil {
				return err
			}
		}
		r.allowed++
		if err := r.work(); err != nil {
			return err
		}
		r.noteProgress()
		if result.To != r.allowed {
			return fmt.Errorf("the agent stands at position %d, and was given %d", result.To, r.allowed)
		}
		r.checkOutput(r.link.Progress().Digest)
	}
}

func (r *replayer) command(c control.Command) error {
	r.link.Commands <- c
	return r.work()
}

func (r *replayer) work() error {
	if _, err := r.agent.DoWork(); err != nil {
		r.notePanic(err)
		return err
	}
	shutDown := false
	for len(r.link.Events) > 0 {
		if e, ok := (<-r.link.Events).(control.ActionApplied); ok && e.Request.Action == schema.ActionShutdown {
			shutDown = true
		}
	}
	if shutDown && r.saveErr == nil {
		return r.command(control.JoinLog{})
	}
	return r.saveErr
}

func (r *replayer) noteProgress() {
	p := r.link.Progress()
	r.result.To = p.Applied
	if p.Time != 0 {
		r.result.Time = time.Unix(0, p.Time).UTC()
	}
}

func (r *replayer) isLate(nanos int64) bool {
	return !r.options.Until.IsZero() && time.Unix(0, nanos).After(r.options.Until)
}

// nextIsLate minds the fence, since a batch that is skipped moves no time.
func (r *replayer) nextIsLate() (bool, error) {
	if r.options.Until.IsZero() {
		return false, nil
	}
	entry, err := r.dir.Read(r.allowed + 1)
	if err != nil {
		return false, err
	}
	p := r.link.Progress()
	fence := batch.Fence{Term: p.Term, Next: p.NextBatch}
	return r.decode(entry) && fence.Admit(entry.Term, &r.batch) && r.isLate(r.batch.Time), nil
}

// decode leaves it to the agent to complain of an entry that it cannot read.
func (r *replayer) decode(entry control.Entry) (isBatch bool) {
	return len(entry.Data) > 0 && !batch.IsReport(entry.Data) && r.batch.Decode(entry.Data) == nil
}

// checkOutput stops at the first difference, since the digest runs on from there.
func (r *replayer) checkOutput(digest uint64) {
	result := r.result
	if result.Difference != nil {
		return
	}
	if recorded, same := r.records.check(result.To, digest); same {
		result.Checked = result.To
	} else if recorded {
		result.Difference = &ReplayDifference{First: result.Checked + 1, Last: result.To}
	}
}

func (r *replayer) notePanic(err error) {
	crash, ok := errors.AsType[*service.PanicError](err)
	if !ok {
		return
	}
	p := &ReplayPanic{Position: crash.Position, Session: crash.Session, Message: crash.Message, Value: crash.Value}
	if crash.Message == 0 && crash.Hook != "" {
		p.Call = lockstep.Poison{Session: crash.Session, Hook: crash.Hook, Subject: crash.Subject}.Call()
	}
	r.result.Panic = p
	if entry, err := r.dir.Read(p.Position); p.Message == 0 || err != nil || !r.decode(entry) {
		return
	}
	for _, in := range r.batch.Runs {
		for messages := in.Messages; in.Session == p.Session && messages.Count > 0; {
			if message := messages.Next(); messages.First-1 == p.Message {
				p.Payload = append([]byte{}, message...)
			}
		}
	}
}

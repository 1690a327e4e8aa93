package servicetest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/servicemetrics"
	"github.com/lockstep-rsm/lockstep/internal/wire"
	"github.com/lockstep-rsm/lockstep/service"
)

const incarnation = 1

// instance is one agent with its service. It has no member id and so never leads, which makes no difference to the service.
type instance struct {
	name    string
	factory func() service.ClusteredService
	filler  byte

	agent *service.ClusteredServiceAgent
	spy   *spy
	link  *control.Link
	storage

	// lastReply is the number of each session's last reply that has been recorded as an output.
	lastReply map[service.SessionID]uint64
	// outputs are those of the latest entry or query.
	outputs []output
	// decided is the outcome of the latest change to the configuration.
	decided control.ConfigDecided
	// misuse is a broken rule that the agent cannot see.
	misuse error
	// observer has the instance's metrics, and the original's lines.
	observer observer
}

func newInstance(name string, factory func() service.ClusteredService, filler byte) *instance {
	in := &instance{name: name, factory: factory, filler: filler, link: control.NewLink(), lastReply: map[service.SessionID]uint64{}}
	in.observer.metrics.Faulted = func(err error) {
		if !errors.Is(err, servicemetrics.ErrTooManySeries) {
			in.misuse = cmp.Or(in.misuse, err)
		}
	}
	return in
}

// start stops the agent, if there is one, and starts another from an image, or from nothing.
func (in *instance) start(from savedImage) error {
	if in.agent != nil {
		if err := in.command(control.TerminationPosition{}); err != nil {
			return err
		}
	}
	in.storage = storage{image: from, commit: from.position}
	in.agent = service.NewAgent(service.AgentConfig{
		Cluster: ids.Cluster{Name: "servicetest", Incarnation: incarnation}, Factory: in.newService,
		Log: &in.storage, Images: &in.storage, Streams: &in.storage, Link: in.link, Observer: &in.observer, Metrics: &in.observer.metrics,
	})
	if err := in.command(control.JoinLog{Image: from.position}); err != nil {
		return err
	}
	clear(in.lastReply)
	for _, s := range in.agent.Sessions() {
		_, in.lastReply[s.Outbox.Session] = s.Outbox.Span()
	}
	return nil
}

func (in *instance) newService() service.ClusteredService {
	inner := in.factory()
	if inner == nil {
		return nil
	}
	in.spy = &spy{ClusteredService: inner, in: in}
	return in.spy
}

func (in *instance) command(c control.Command) error {
	in.link.Commands <- c
	return in.work()
}

// work runs the agent until it is idle.
func (in *instance) work() error {
	for {
		work, err := in.agent.DoWork()
		for len(in.link.Events) > 0 {
			switch e := (<-in.link.Events).(type) {
			case control.ServiceAck:
				err = cmp.Or(err, e.Err)
			case control.ActionApplied:
				in.decided = e.Config
				if e.Config.Panic != "" {
					err = cmp.Or(err, fmt.Errorf("OnConfigCheck panicked: %s", e.Config.Panic))
				}
			}
		}
		if err = cmp.Or(err, in.misuse); err != nil {
			return fmt.Errorf("in %s: %w", in.name, err)
		}
		if work == 0 {
			return nil
		}
	}
}

func (in *instance) note(payload []byte, format string, args ...any) {
	in.noteIn("", payload, fmt.Sprintf(format, args...))
}

func (in *instance) noteIn(lane string, payload []byte, what string) {
	in.outputs = append(in.outputs, output{lane, what, string(payload)})
}

func (in *instance) apply(position service.LogPosition, entry control.Entry) error {
	in.outputs, in.events = nil, nil
	in.commit, in.entry = position, entry
	if err := in.work(); err != nil {
		return err
	}
	slices.SortStableFunc(in.outputs, func(a, b output) int { return cmp.Compare(a.lane, b.lane) })
	for _, s := range in.agent.Sessions() {
		id := s.Outbox.Session
		in.lastReply[id], _ = readOutbox(s.Outbox, in.lastReply[id], func(reply []byte) { in.note(reply, "replied to session %d", id) })
	}
	return nil
}

func (in *instance) save() (savedImage, error) {
	err := in.command(control.TakeSnapshot{})
	return in.image, err
}

// saveToCheck takes a snapshot that the test has not asked for, and so keeps none of its lines or counts.
func (in *instance) saveToCheck() (savedImage, error) {
	in.observer.metrics.Muted = true
	defer func() { in.observer.metrics.Muted = false }()
	return in.save()
}

func (in *instance) query(q service.Query) (control.Answer, error) {
	in.outputs = nil
	answered := make(chan control.Answer, 1)
	in.link.Queries <- &control.Query{Principal: q.Principal, Admin: q.Admin, Request: slices.Clone(q.Request), Answered: answered}
	if err := in.work(); err != nil {
		return control.Answer{}, err
	}
	answer := <-answered
	switch {
	case answer.Panic != "":
		return answer, fmt.Errorf("in %s: OnQuery panicked: %s", in.name, answer.Panic)
	case answer.Error != "":
		in.note([]byte(answer.Error), "failed")
	default:
		in.note(answer.Payload, "answered")
		in.note(nil, "gave the cursors %v", answer.Cursors)
	}
	return answer, nil
}

// readOutbox lends out the replies after a number. It returns the number of the last, and the close if there is one.
func readOutbox(o *outbox.Outbox, after uint64, each func(reply []byte)) (uint64, service.CloseReason) {
	view := o.Lock()
	defer o.Unlock()
	from := view.Replies.After(after)
	for replies := view.Replies.Read(&from, math.MaxInt); replies.Count > 0; {
		_, reply := wire.SplitReply(replies.Next())
		each(reply)
	}
	return view.Replies.Last(), view.Close
}

// lend gives a hook a copy of a message, and overwrites that afterwards. Each instance has a filler of its
// own, so a service that keeps the bytes differs from its twin as soon as they show.
func (in *instance) lend(hook string, msg []byte, call func(lent []byte)) {
	lent := slices.Clip(bytes.Clone(msg))
	call(lent)
	if !bytes.Equal(lent, msg) && in.misuse == nil {
		in.misuse = fmt.Errorf("%s has changed the message that it borrowed, which is part of the log", hook)
	}
	for i := range lent {
		lent[i] = in.filler
	}
}

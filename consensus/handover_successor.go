package consensus

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// A leader interviews a member in an exchange: it sends questions, and gets a fitness for each.

// question asks whether a member could lead, and gives its service some time to apply a position.
type question struct {
	Position ids.Position
	Patience time.Duration
	// Final says that, if it can, the lead is on its way.
	Final bool
}

type fitness struct {
	Obstacle obstacle
	// Preferred says that the member wants the lead: its own config prefers it, and it has not stepped aside.
	Preferred bool
}

// obstacle is what keeps a member from leading.
type obstacle uint8

const (
	noObstacle obstacle = iota
	isBehind
	isImaging
	isLowOnSpace
	isStopping
)

// lastingObstacle is one that is not worth waiting for.
type lastingObstacle struct{ error }

var errSilent = errors.New("does not answer")

func (o obstacle) err() error {
	switch o {
	case noObstacle:
		return nil
	case isBehind:
		return errors.New("has a service that is behind")
	case isImaging:
		return errors.New("is in the middle of a snapshot")
	case isLowOnSpace:
		return lastingObstacle{errors.New("is low on disk space")}
	}
	return lastingObstacle{errors.New("is stopping")}
}

// asker returns an error, worded to follow "member N", unless the member can lead.
type asker func(question) (fitness, error)

// interview keeps one connection for all that talk asks, so that none is made while clients wait.
func (m *Module) interview(ctx context.Context, member ids.Member, talk func(asker) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	unreachable := func(err error) error {
		if timeout, ok := errors.AsType[net.Error](err); ctx.Err() != nil || (ok && timeout.Timeout()) {
			return errSilent
		}
		return lastingObstacle{fmt.Errorf("cannot be reached (%w)", err)}
	}
	var outcome error
	err := m.exchange(ctx, member, handoverTopic, func(peer io.ReadWriter) error {
		outcome = talk(func(q question) (f fitness, _ error) {
			defer time.AfterFunc(q.Patience+m.config.Engine.ElectionTimeout, func() { cancel(errSilent) }).Stop()
			if err := cmp.Or(binary.Write(peer, binary.LittleEndian, q), binary.Read(peer, binary.LittleEndian, &f)); err != nil {
				return f, unreachable(err)
			}
			return f, f.Obstacle.err()
		})
		return nil
	})
	if err != nil {
		return unreachable(err)
	}
	return outcome
}

func (m *Module) askFitness(ctx context.Context, member ids.Member, patience time.Duration) (f fitness, _ error) {
	err := m.interview(ctx, member, func(ask asker) (err error) {
		f, err = ask(question{Position: m.log.CommitPosition(), Patience: patience})
		return err
	})
	return f, err
}

// chooseSuccessor asks the voters all at once. It takes the preferred leader if that is fit, and otherwise the
// first to have caught up.
func (m *Module) chooseSuccessor(ctx context.Context, among []ids.Member, patience time.Duration) (ids.Member, error) {
	candidates := slices.DeleteFunc(m.otherVoters(), func(id ids.Member) bool { return len(among) > 0 && !slices.Contains(among, id) })
	if len(candidates) == 0 {
		return 0, lastingObstacle{errors.New("there is no other voter")}
	}
	type reply struct {
		member ids.Member
		err    error
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	replies := make(chan reply, len(candidates))
	for _, id := range candidates {
		m.running.Go(func() {
			_, err := m.askFitness(ctx, id, patience)
			replies <- reply{id, err}
		})
	}
	var (
		chosen    ids.Member
		obstacles []string
		enough    <-chan time.Time
	)
	awaitsPreferred, lasting := slices.Contains(candidates, m.config.PreferredLeader), true
	for range candidates {
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-enough:
			return chosen, nil
		case r := <-replies:
			preferred := r.member == m.config.PreferredLeader
			if awaitsPreferred = awaitsPreferred && !preferred; r.err != nil {
				obstacles = append(obstacles, fmt.Sprintf("member %d %v", r.member, r.err))
				lasting = lasting && errors.As(r.err, new(lastingObstacle))
			} else if chosen == 0 || preferred {
				chosen, enough = r.member, time.After(catchUpTime)
			}
		}
		if chosen != 0 && !awaitsPreferred {
			return chosen, nil
		}
	}
	slices.Sort(obstacles)
	err := errors.New(strings.Join(obstacles, ", and "))
	if lasting {
		return 0, lastingObstacle{err}
	}
	return 0, err
}

// serveInterview ends when the leader hangs up, which after a final question it does once it knows the outcome.
func (m *Module) serveInterview(leader io.ReadWriter) error {
	var succession chan struct{}
	defer func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		if succession == m.handover.succession {
			m.endSuccession()
		}
	}()
	for {
		var q question
		if err := binary.Read(leader, binary.LittleEndian, &q); err != nil {
			return err
		}
		await(m.ctx, min(q.Patience, catchUpTime), func() bool {
			m.mu.Lock()
			defer m.mu.Unlock()
			o := m.obstacle(q.Position)
			return o != isBehind && o != isImaging
		})
		m.mu.Lock()
		f := fitness{Obstacle: m.obstacle(q.Position), Preferred: m.config.PreferredLeader == m.member && !m.handover.steppedAside}
		if q.Final && f.Obstacle == noObstacle {
			m.endSuccession()
			succession = make(chan struct{})
			m.handover.succession = succession
		}
		m.mu.Unlock()
		if err := binary.Write(leader, binary.LittleEndian, f); err != nil {
			return err
		}
	}
}

func (m *Module) obstacle(position ids.Position) obstacle {
	switch progress := m.link.Progress(); {
	case m.handover.leaving || m.agent.terminated || m.diverged() || m.ctx.Err() != nil:
		return isStopping
	case m.lowOnSpace.Load():
		return isLowOnSpace
	case progress.Imaging:
		return isImaging
	case progress.Applied < position:
		return isBehind
	}
	return noObstacle
}

func (m *Module) endSuccession() {
	if h := &m.handover; h.succession != nil {
		close(h.succession)
		h.succession = nil
	}
}

// awaitSuccession waits for the election that this node has agreed to stand in, if any. Clients are sent here
// before it is won, and would otherwise be sent away again.
func (m *Module) awaitSuccession(ctx context.Context) {
	m.mu.Lock()
	succession := m.handover.succession
	m.mu.Unlock()
	if succession != nil {
		select {
		case <-succession:
		case <-ctx.Done():
		case <-time.After(catchUpTime):
		}
	}
}

package simulator

import (
	"encoding/binary"
	"io"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/service"
)

type operation uint8

// Every message gets a reply first.
const (
	opNothing operation = iota
	opManyReplies
	opTellAll
	opTimer
	opSelfMessage
	opClose
)

const messageBytes = 10

// message carries its own number, so that the service can check what the agent does.
type message struct {
	number    uint64
	operation operation
	argument  uint8
}

func randomMessage(w *world, number uint64) message {
	m := message{number: number, operation: operation(w.random.IntN(int(opClose))), argument: uint8(w.random.Uint32())}
	switch {
	case w.chance(0.5):
		m.operation = opNothing
	case w.chance(0.02):
		m.operation = opClose
	}
	return m
}

func (m message) encode() []byte {
	return append(binary.LittleEndian.AppendUint64(nil, m.number), byte(m.operation), m.argument)
}

func decodeMessage(b []byte) message {
	return message{number: binary.LittleEndian.Uint64(b), operation: operation(b[8]), argument: b[9]}
}

// The kinds of call that a ledger sums up.
const (
	callOpen = iota + 1
	callMessage
	callTimer
	callSelfMessage
	callTerm
	callDisconnect
	callResume
	callClose
)

// ledger is the service. It sums up every call of a hook, and each reply has the sum, so a reply depends on all before it.
type ledger struct {
	service.Base
	world   *world
	cluster service.Cluster
	// node is nil in the replay of the final history, which fills in sessions instead.
	node     *node
	sessions map[lockstep.SessionID]*told
	// wrong is set once this instance has made a mistake. No check counts from then on.
	wrong bool

	state struct {
		Sum    uint64
		Time   int64
		Term   lockstep.Term
		Timers int64
	}
	// applied has the last message of each session, in the order of their ids.
	applied []uint64
}

func (l *ledger) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	l.cluster = c
	if snapshot == nil {
		return nil
	}
	l.world.occurred[imageLoaded]++
	if err := binary.Read(snapshot, binary.LittleEndian, &l.state); err != nil {
		return err
	}
	rest, err := io.ReadAll(snapshot)
	for word := range slices.Chunk(rest, 8) {
		l.applied = append(l.applied, binary.LittleEndian.Uint64(word))
	}
	return err
}

func (l *ledger) OnTakeSnapshot(w io.Writer) error {
	if err := binary.Write(w, binary.LittleEndian, &l.state); err != nil {
		return err
	}
	return binary.Write(w, binary.LittleEndian, l.applied)
}

func (l *ledger) fail(c check, format string, args ...any) {
	if !l.wrong {
		l.world.fail(c, "at entry %d, "+format, append([]any{l.cluster.Position().Entry}, args...)...)
	}
}

// enter is the start of every replicated hook.
func (l *ledger) enter(words ...uint64) {
	now := l.cluster.Time().UnixNano()
	if now < l.state.Time {
		l.fail(checkTime, "cluster time goes back by %v", time.Duration(l.state.Time-now))
	}
	// One member's clock at most is wrong, which must not move cluster time.
	if ahead := time.Duration(now-epoch) - l.world.now; ahead > 100*ms {
		l.fail(checkTime, "cluster time is %v ahead of the true time", ahead)
	}
	l.state.Time = now
	for _, word := range append(words, uint64(now), l.cluster.Rand().Uint64()) {
		l.state.Sum = (l.state.Sum ^ word) * 0x100000001b3
	}
	if !l.wrong {
		l.world.checkCall(l.cluster.Position(), l.state.Sum)
	}
}

// reply does nothing if the session has closed. The cause is the message that is being applied for it, or 0.
func (l *ledger) reply(s *service.ClientSession, cause uint64) {
	reply := binary.LittleEndian.AppendUint64(nil, l.state.Sum)
	if s != nil && s.Offer(reply) && l.node == nil {
		t := l.sessions[s.ID()]
		t.replies = append(t.replies, string(binary.LittleEndian.AppendUint64(nil, cause))+string(reply))
	}
}

func (l *ledger) OnSessionOpen(s *service.ClientSession) {
	l.enter(callOpen, uint64(s.ID()))
	l.applied = append(l.applied, 0)
	if l.node == nil {
		l.sessions[s.ID()] = &told{session: s.ID()}
	}
}

func (l *ledger) OnSessionMessage(s *service.ClientSession, bytes []byte) {
	m, last := decodeMessage(bytes), &l.applied[s.ID()-1]
	if m.number != *last+1 {
		l.fail(checkMessages, "message %d of session %d is applied after message %d", m.number, s.ID(), *last)
	}
	*last = m.number
	if n := l.node; n == nil {
		l.sessions[s.ID()].applied = m.number
	} else if n.goesWrong {
		n.logf("goes wrong at entry %d", l.cluster.Position().Entry)
		n.goesWrong, n.wentWrong, l.wrong = false, true, true
		l.state.Sum ^= l.world.random.Uint64() | 1
	}
	l.enter(callMessage, uint64(s.ID()), m.number, uint64(m.operation), uint64(m.argument))
	l.reply(s, m.number)
	if err := l.carryOut(s, m); err != nil {
		l.fail(checkRuns, "%v", err)
	}
}

func (l *ledger) carryOut(s *service.ClientSession, m message) error {
	switch m.operation {
	case opManyReplies:
		for range m.argument / 8 {
			l.reply(s, m.number)
		}
	case opTellAll:
		for other := range l.cluster.Sessions() {
			if other != s {
				l.reply(other, 0)
			}
		}
	case opTimer:
		// The id is the deadline, so that the check does not go by the agent's copy of it.
		deadline := l.cluster.Time().Add(time.Duration(m.argument) * ms)
		timer := service.Timer{Kind: uint32(s.ID()), ID: uint64(deadline.UnixNano()), Deadline: deadline}
		if !l.cluster.CancelTimer(timer.Kind, timer.ID) {
			l.state.Timers++
		}
		return l.cluster.ScheduleTimer(timer)
	case opSelfMessage:
		return l.cluster.Offer(binary.LittleEndian.AppendUint64(nil, uint64(s.ID())))
	case opClose:
		l.world.occurred[closedByService]++
		s.Close(uint32(m.argument), "as asked")
	}
	return nil
}

func (l *ledger) OnTimerEvent(t service.Timer) {
	l.world.occurred[timerFired]++
	l.enter(callTimer, uint64(t.Kind), t.ID)
	l.state.Timers--
	if early := time.Duration(int64(t.ID) - l.state.Time); early > 0 {
		l.fail(checkTimers, "a timer fires %v early", early)
	}
	if l.state.Timers < 0 {
		l.fail(checkTimers, "more timers have fired than were scheduled")
	}
	l.reply(l.cluster.Session(lockstep.SessionID(t.Kind)), 0)
}

func (l *ledger) OnSelfMessage(bytes []byte) {
	session := binary.LittleEndian.Uint64(bytes)
	l.enter(callSelfMessage, session)
	l.reply(l.cluster.Session(lockstep.SessionID(session)), 0)
}

func (l *ledger) OnNewLeadershipTermEvent(t service.Leadership) {
	if t.Term <= l.state.Term {
		l.fail(checkTerms, "term %d begins after term %d", t.Term, l.state.Term)
	}
	l.state.Term = t.Term
	l.enter(callTerm, uint64(t.Term), uint64(t.Leader))
}

func (l *ledger) OnSessionDisconnect(s *service.ClientSession) {
	l.world.occurred[sessionDisconnected]++
	l.enter(callDisconnect, uint64(s.ID()))
}

func (l *ledger) OnSessionResume(s *service.ClientSession) { l.enter(callResume, uint64(s.ID())) }

func (l *ledger) OnSessionClose(s *service.ClientSession, reason service.CloseReason) {
	l.enter(callClose, uint64(s.ID()), uint64(reason.Cause))
	l.reply(s, 0)
	if l.node == nil {
		l.sessions[s.ID()].closed = reason
	}
}

// noStreams is the store of a service that publishes nothing.
type noStreams struct{}

func (noStreams) Join(lockstep.Position, int64, map[string]uint64) lockstep.Position { return 0 }
func (noStreams) Reconcile(heads map[string]uint64) map[string]uint64                { return heads }
func (noStreams) Append([]stream.Output) error                                       { return nil }
func (noStreams) Sync() error                                                        { return nil }

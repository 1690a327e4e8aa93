package service

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
	"github.com/lockstep-rsm/lockstep/internal/run"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// fakeLog will hand out an uncommitted entry if asked, so that only the adapter's bound protects a hook.
type fakeLog struct {
	entries []control.Entry
	commit  LogPosition
}

func (l *fakeLog) CommitPosition() LogPosition { return l.commit }
func (l *fakeLog) Committed() <-chan struct{}  { return nil }
func (l *fakeLog) Read(p LogPosition) (control.Entry, bool, error) {
	if int(p) > len(l.entries) {
		return control.Entry{}, false, nil
	}
	return l.entries[p-1], true, nil
}

type fakeImages map[LogPosition][]byte

func (m fakeImages) Save(p LogPosition, write func(io.Writer) error) error {
	var image bytes.Buffer
	if err := write(&image); err != nil {
		return err
	}
	m[p] = image.Bytes()
	return nil
}

func (m fakeImages) Open(p LogPosition) (io.ReadCloser, error) {
	if m[p] == nil {
		return nil, fs.ErrNotExist
	}
	return io.NopCloser(bytes.NewReader(m[p])), nil
}

// fakeStreams lists the events appended as "stream number cause payload", with a full stop after a cause's last.
type fakeStreams struct {
	events []string
	synced int
	// stored and heads are what an earlier run has left.
	stored LogPosition
	heads  map[string]uint64
}

func (f *fakeStreams) Join(LogPosition, int64, map[string]uint64) LogPosition { return f.stored }
func (f *fakeStreams) Reconcile(map[string]uint64) map[string]uint64          { return f.heads }

func (f *fakeStreams) Sync() error {
	f.synced = len(f.events)
	return nil
}

func (f *fakeStreams) Append(chunks []stream.Output) error {
	for _, out := range chunks {
		chunk, _, err := stream.Cut(out.Chunk)
		if err != nil {
			return err
		}
		for c := stream.Peek(chunk); c.Events.Count > 0; {
			e := c.Next(0)
			f.events = append(f.events, fmt.Sprintf("%s %d %v %s%s", out.Stream, e.Cursor.Number, e.Cause, e.Payload, map[bool]string{true: "."}[e.Last]))
		}
	}
	return nil
}

// script is a service that notes its hooks, and does in each what the test says.
type script struct {
	Base
	Cluster
	calls []string
	state string

	onStart    func(*script)
	onInit     func(*script)
	onMessage  func(*script, *ClientSession, string)
	onClose    func(*script, *ClientSession)
	onTimer    func(*script, Timer)
	onQuery    func(*script, Query) (Answer, error)
	onSelf     func(*script, string)
	onSnapshot func(*script) error
	onStop     func(*script)
}

func (s *script) note(format string, args ...any) {
	s.calls = append(s.calls, fmt.Sprintf(format, args...))
}

func (s *script) OnStart(c Cluster, snapshot *Snapshot) error {
	s.Cluster = c
	if s.onStart != nil {
		s.onStart(s)
	}
	if snapshot == nil {
		return nil
	}
	state, err := io.ReadAll(snapshot)
	s.state = string(state)
	return err
}

func (s *script) OnInit() {
	s.note("init")
	if s.onInit != nil {
		s.onInit(s)
	}
}

func (s *script) OnSessionOpen(c *ClientSession) { s.note("open %d", c.ID()) }

func (s *script) OnSessionMessage(c *ClientSession, msg []byte) {
	s.note("%d: %s", c.ID(), msg)
	s.state += string(msg)
	if s.onMessage != nil {
		s.onMessage(s, c, string(msg))
	}
}

func (s *script) OnSessionClose(c *ClientSession, reason CloseReason) {
	s.note("close %d: %v", c.ID(), reason)
	if s.onClose != nil {
		s.onClose(s, c)
	}
}

func (s *script) OnSessionDisconnect(c *ClientSession) { s.note("disconnect %d", c.ID()) }
func (s *script) OnSessionResume(c *ClientSession)     { s.note("resume %d", c.ID()) }

func (s *script) OnSessionTakeover(c *ClientSession, t Takeover) {
	s.note("takeover %d %+v", c.ID(), t)
}

func (s *script) OnSelfMessage(msg []byte) {
	if s.onSelf != nil {
		s.onSelf(s, string(msg))
	}
	s.note("self: %s", msg)
}

func (s *script) OnQuery(q Query) (Answer, error) { return s.onQuery(s, q) }

func (s *script) OnTimerEvent(t Timer) {
	s.note("timer %d", t.ID)
	if s.onTimer != nil {
		s.onTimer(s, t)
	}
}

func (s *script) OnNewLeadershipTermEvent(l Leadership) { s.note("term %d", l.Term) }

func (s *script) OnTakeSnapshot(w io.Writer) error {
	if s.onSnapshot != nil {
		if err := s.onSnapshot(s); err != nil {
			return err
		}
	}
	_, err := io.WriteString(w, s.state)
	return err
}

func (s *script) OnTerminate() {
	s.note("terminate")
	if s.onStop != nil {
		s.onStop(s)
	}
}

func (s *script) schedule(id uint64, deadline int64) {
	if err := s.ScheduleTimer(Timer{ID: id, Deadline: time.Unix(0, deadline)}); err != nil {
		s.note("%v", err)
	}
}

func echo(_ *script, c *ClientSession, msg string) { c.Offer([]byte(msg)) }

// rig plays the consensus module to one agent, which is member 1.
type rig struct {
	t       testing.TB
	agent   *ClusteredServiceAgent
	link    *control.Link
	log     *fakeLog
	images  fakeImages
	streams *fakeStreams
	service *script

	limits lockstep.Limits
	term   Term
	number uint64
	time   int64
}

var testCluster = ids.Cluster{Name: "test", Incarnation: 7}

func newRig(t testing.TB, template script) *rig {
	r := &rig{t: t, link: control.NewLink(), log: &fakeLog{}, images: fakeImages{}, streams: new(fakeStreams), time: 100}
	r.limits = lockstep.Limits{MaxMessageBytes: 100, MaxSessions: 4, MaxTimers: 50, OutboxSoftBytes: 500, OutboxHardBytes: 1000, OutboxTotalBytes: 2000, MaxStreams: 3}
	r.agent = NewAgent(AgentConfig{Cluster: testCluster, Member: 1, Log: r.log, Images: r.images, Streams: r.streams, Link: r.link,
		Factory: func() ClusteredService {
			r.service = new(template)
			return r.service
		}})
	return r
}

// startedRig is in term 1, with session 1 open on connection 1, and has forgotten how it got there.
func startedRig(t testing.TB, template script) *rig {
	r := newRig(t, template)
	r.command(control.JoinLog{})
	r.elect(1)
	r.apply(connect("a", 0, 1))
	r.calls()
	r.events()
	return r
}

func (r *rig) work() error {
	for {
		if n, err := r.agent.DoWork(); n == 0 || err != nil {
			return err
		}
	}
}

func (r *rig) command(c control.Command) {
	r.link.Commands <- c
	require.NoError(r.t, r.work())
}

func (r *rig) appendRaw(entryTerm Term, b batch.Batch) {
	r.log.entries = append(r.log.entries, control.Entry{Term: entryTerm, Data: new(batch.Encoder).Encode(&b)})
}

func (r *rig) append(b batch.Batch) {
	b.Term, b.Number, b.Time = r.term, r.number, r.time
	r.number++
	r.appendRaw(r.term, b)
}

func (r *rig) tryCommit() error {
	r.log.commit = LogPosition(len(r.log.entries))
	return r.work()
}

func (r *rig) commit() { require.NoError(r.t, r.tryCommit()) }

func (r *rig) apply(b batch.Batch) LogPosition {
	r.append(b)
	r.commit()
	return r.log.commit
}

func (r *rig) tick(now int64) {
	r.time = now
	r.apply(batch.Batch{})
}

func (r *rig) elect(leader MemberID) {
	r.term, r.number = r.term+1, 0
	r.log.entries = append(r.log.entries, control.Entry{Term: r.term})
	r.apply(batch.Batch{Leadership: &batch.NewLeadershipTerm{Leader: leader, Seed: uint64(r.term), Limits: r.limits}})
}

// calls returns the hooks called since the last time.
func (r *rig) calls() []string {
	calls := r.service.calls
	r.service.calls = nil
	return calls
}

func (r *rig) events() (events []control.Event) {
	for len(r.link.Events) > 0 {
		events = append(events, <-r.link.Events)
	}
	return events
}

func (r *rig) outbox(id SessionID) *outbox.Outbox { return r.agent.replica.sessions.byID[id].outbox }

// published lists a session's unacked replies as "number<-cause payload".
func (r *rig) published(id SessionID) (replies []string) {
	view := r.outbox(id).Lock()
	defer r.outbox(id).Unlock()
	for held := view.Replies.Read(new(run.Cursor), math.MaxInt); held.Count > 0; {
		number := held.First
		cause, payload := wire.SplitReply(held.Next())
		replies = append(replies, fmt.Sprintf("%d<-%d %s", number, cause, payload))
	}
	return replies
}

func connect(token string, session SessionID, connection uint64) batch.Batch {
	c := batch.Connect{Request: connection, Session: session, Connection: connection}
	copy(c.TokenHash[:], token)
	return batch.Batch{Connects: []batch.Connect{c}}
}

func messages(session SessionID, first uint64, texts ...string) batch.Batch {
	queue := run.NewQueue(first - 1)
	for _, text := range texts {
		copy(queue.Append(len(text)), text)
	}
	all := queue.Take(math.MaxInt)
	all.Bytes = slices.Clone(all.Bytes)
	return batch.Batch{Runs: []batch.Run{{Session: session, Epoch: 1, Messages: all}}}
}

func ack(session SessionID, received uint64) batch.Batch {
	return batch.Batch{Runs: []batch.Run{{Session: session, Epoch: 1, Received: received}}}
}

func end(session SessionID, ending schema.Ending) batch.Batch {
	return batch.Batch{Ends: []batch.End{{Session: session, Ending: ending, Epoch: 1}}}
}

func action(kind schema.Action) batch.Batch {
	return batch.Batch{Action: batch.ClusterActionRequest{Action: kind}}
}

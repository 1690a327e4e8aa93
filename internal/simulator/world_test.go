package simulator

import (
	"container/heap"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"runtime/debug"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	ms = time.Millisecond
	// faultTime is how long a run has faults, and healTime how long the cluster then has to serve every client again.
	faultTime = 6 * time.Second
	healTime  = 20 * time.Second
	// epoch is the true wall time at the start of a run.
	epoch = 1_800_000_000 * int64(time.Second)
)

// world is one run.
type world struct {
	random *rand.Rand
	now    time.Duration
	events eventQueue
	// scheduled counts the events, and orders those of one instant.
	scheduled uint64
	trace     trace

	members    []*member
	membership members.Membership
	clients    []*client
	// snapshotBytes is the cluster's setting.
	snapshotBytes int64
	// distance is added to the network's latency. With some, the leader has many batches in flight.
	distance time.Duration

	faults  faults
	history history
	// occurred counts what has really happened, so that a test can tell a fault that has no effect.
	occurred  map[occurrence]int
	violation *violation
}

// simulate runs one seed. Unless it is nil, echo gets every line of the trace.
func simulate(seed uint64, echo func(line string)) (w *world) {
	w = &world{random: rand.New(rand.NewPCG(seed, 0)), trace: trace{echo: echo}, occurred: map[occurrence]int{}, history: newHistory()}
	defer func() {
		if value := recover(); value != nil {
			w.fail(checkRuns, "%v\n%s", value, debug.Stack())
		}
	}()
	w.populate()
	w.beginFaults()
	w.runUntil(faultTime)
	w.heal()
	for w.violation == nil && w.unsettled() != "" {
		if w.now > faultTime+healTime {
			w.fail(checkResumes, "%v after the last fault, %s", healTime, w.unsettled())
		}
		w.resumeIfSuspended()
		w.runUntil(w.now + 100*ms)
	}
	if w.violation == nil {
		w.checkFinalHistory()
	}
	return w
}

func (w *world) populate() {
	w.snapshotBytes = pick(w, []int64{4 << 10, 16 << 10, 1 << 30})
	w.distance = pick(w, []time.Duration{0, 0, 0, 15 * ms})
	w.membership.Votes = map[ids.Replica]bool{}
	for i := range pick(w, []int{3, 3, 5}) {
		w.members = append(w.members, &member{id: lockstep.MemberID(i + 1), disk: new(disk), boot: 1})
		w.membership.Votes[ids.Replica(i+1)] = true
	}
	for _, m := range w.members {
		w.start(m)
	}
	for i := range 2 + w.random.IntN(3) {
		w.clients = append(w.clients, startClient(w, i+1))
	}
}

func (w *world) member(id lockstep.MemberID) *member { return w.members[id-1] }

func (w *world) majority() int { return len(w.members)/2 + 1 }

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.random.Int64N(int64(most-least)+1))
}

func (w *world) chance(p float64) bool { return p > 0 && w.random.Float64() < p }

func pick[T any](w *world, from []T) T { return from[w.random.IntN(len(from))] }

// jitter is how long a goroutine takes to wake.
func (w *world) jitter() time.Duration { return w.between(0, ms/5) }

// latency is how long a sound network takes.
func (w *world) latency() time.Duration { return w.distance + w.between(ms/10, 2*ms) }

// event is something to do at a time. That of a node is void once the node has stopped.
type event struct {
	at    time.Duration
	order uint64
	node  *node
	do    func()
}

type eventQueue []*event

func (q eventQueue) Len() int      { return len(q) }
func (q eventQueue) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q *eventQueue) Push(e any)   { *q = append(*q, e.(*event)) }

func (q eventQueue) Less(i, j int) bool {
	return q[i].at < q[j].at || (q[i].at == q[j].at && q[i].order < q[j].order)
}

func (q *eventQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}

func (w *world) schedule(n *node, delay time.Duration, do func()) {
	w.scheduled++
	heap.Push(&w.events, &event{at: w.now + delay, order: w.scheduled, node: n, do: do})
}

func (w *world) after(delay time.Duration, do func()) { w.schedule(nil, delay, do) }

func (w *world) runUntil(end time.Duration) {
	for w.violation == nil && len(w.events) > 0 && w.events[0].at <= end {
		e := heap.Pop(&w.events).(*event)
		w.now = e.at
		if e.node == nil || !e.node.stopped {
			e.do()
		}
	}
	w.now = end
}

// pipe keeps what is sent through it in order. It is the time of the last arrival.
type pipe time.Duration

// delay lengthens a delay as far as the order takes.
func (p *pipe) delay(w *world, least time.Duration) time.Duration {
	*p = max(*p, pipe(w.now+least))
	return time.Duration(*p) - w.now
}

// send has a function run on another member's node, unless the network loses it. Messages may overtake each other.
func (n *node) send(to *member, receive func(peer *node)) {
	n.sendAfter(n.world.latency(), to, receive)
}

func (n *node) sendAfter(delay time.Duration, to *member, receive func(peer *node)) {
	w, peer := n.world, to.node
	switch {
	case peer == nil:
	case w.faults.cuts[route{n.id, to.id}] > 0:
		w.occurred[messageCut]++
	case w.chance(w.faults.messageLoss):
		w.occurred[messageLost]++
	default:
		peer.after(delay, func() { receive(peer) })
	}
}

// trace keeps the last events of a run, and a checksum of them all.
type trace struct {
	last     [60][]byte
	count    int
	checksum uint32
	echo     func(line string)
}

func (w *world) logf(format string, args ...any) {
	t := &w.trace
	line := &t.last[t.count%len(t.last)]
	*line = fmt.Appendf(fmt.Appendf((*line)[:0], "%9d µs  ", w.now.Microseconds()), format, args...)
	t.count++
	t.checksum = crc32.Update(t.checksum, crc32.IEEETable, *line)
	if t.echo != nil {
		t.echo(string(*line))
	}
}

func (t *trace) String() string {
	var text strings.Builder
	for i := max(t.count-len(t.last), 0); i < t.count; i++ {
		fmt.Fprintf(&text, "%s\n", t.last[i%len(t.last)])
	}
	return text.String()
}

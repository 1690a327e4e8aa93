package watch

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-rsm/lockstep"
)

// maxPushBytes is far above any state that a cluster allows. It only bounds what a faulty node can cost.
const maxPushBytes = 256 << 20

// Mirror is a watcher's state, over all its connections. It stands between the node and the application, which
// sees whole states only, only the latest, and none twice unless it asks.
type Mirror struct {
	want Want
	// fresh is set until the request has had its first push. arriving is a push of which parts have come.
	fresh         bool
	arriving      map[string]*lockstep.Value
	arrivingBytes int

	// held is the last push, and nonce is that to answer it with, or 0.
	held  selection
	nonce uint64
	// due is set if the application has yet to be offered held. forced makes the next push due, even if it has no news.
	due, forced bool

	// offered is what the application took last, and verdict what it said, unless it is still judging.
	offered, accepted selection
	judging           bool
	verdict           Verdict
}

// Ask changes what is watched, or repeats it. The application is offered the answer, and nothing from before it.
// Send Want next.
func (m *Mirror) Ask(names []string) {
	m.want.Names, m.due, m.forced, m.nonce = names, false, true, 0
	m.want.Request++
}

// Want returns the request to send after Ask, and on each new connection.
func (m *Mirror) Want() Want {
	m.want.Request++
	m.fresh, m.arriving, m.nonce = true, nil, 0
	return m.want
}

// Owe makes Take offer the next push to the application even if nothing has changed.
func (m *Mirror) Owe() { m.forced = true }

// Warm reports whether the last Want has been answered.
func (m *Mirror) Warm() bool { return !m.fresh }

// Push takes one part. It returns a verdict to send, if the application has judged the same values already.
// After an error, give up the connection.
func (m *Mirror) Push(p Push) (_ Verdict, send bool, _ error) {
	switch {
	case p.Request != m.want.Request:
		return Verdict{}, false, nil
	case p.Version < m.want.After:
		return Verdict{}, false, fmt.Errorf("version %d was pushed after version %d", p.Version, m.want.After)
	}
	if err := m.gather(p); err != nil || p.More {
		return Verdict{}, false, err
	}
	values := slices.SortedFunc(maps.Values(m.arriving), func(a, b *lockstep.Value) int { return strings.Compare(a.Name, b.Name) })
	m.held = NewState(p.Version, values).pick(m.want.Names)
	m.want.After, m.nonce, m.fresh, m.arriving = p.Version, p.Nonce, false, nil
	changed, gone := m.held.since(m.offered)
	m.due = m.forced || len(changed)+len(gone) > 0
	if m.due {
		return Verdict{}, false, nil
	}
	m.offered = m.held
	if m.judging {
		return Verdict{}, false, nil
	}
	v, send := m.conclude()
	return v, send, nil
}

func (m *Mirror) gather(p Push) error {
	if m.arriving == nil {
		m.arriving, m.arrivingBytes = map[string]*lockstep.Value{}, 0
		if !m.fresh {
			for _, v := range m.held.values() {
				m.arriving[v.Name] = v
			}
		}
	}
	for _, v := range p.Values {
		m.arriving[v.Name] = v
		m.arrivingBytes += sizeOf(v)
	}
	for _, name := range p.Absent {
		delete(m.arriving, name)
	}
	if m.arrivingBytes > maxPushBytes {
		return fmt.Errorf("a push has more than %d bytes", maxPushBytes)
	}
	return nil
}

// Judging reports whether an update has been taken, and not answered.
func (m *Mirror) Judging() bool { return m.judging }

// Take returns the update that is due, if any. Answer must follow before the next.
func (m *Mirror) Take() (lockstep.ConfigUpdate, bool) {
	if !m.due || m.judging {
		return lockstep.ConfigUpdate{}, false
	}
	m.offered, m.judging, m.due, m.forced = m.held, true, false, false
	u := lockstep.ConfigUpdate{Version: m.held.version(), Values: m.held.values(), Absent: slices.Clone(m.held.absent)}
	changed, gone := m.held.since(m.accepted)
	for _, v := range changed {
		u.Changed = append(u.Changed, v.Name)
	}
	u.Changed = append(u.Changed, gone...)
	return u, true
}

// Answer records the application's verdict on the update taken. It returns one to send, unless the push has been
// replaced or its connection lost.
func (m *Mirror) Answer(rejected bool, reason string) (_ Verdict, send bool) {
	if !m.judging {
		return Verdict{}, false
	}
	m.judging = false
	m.verdict = Verdict{Rejected: rejected, Reason: strings.ToValidUTF8(reason[:min(len(reason), MaxReasonBytes)], "?")}
	return m.conclude()
}

func (m *Mirror) conclude() (_ Verdict, send bool) {
	if !m.verdict.Rejected {
		m.accepted = m.offered
	}
	if m.due || m.nonce == 0 {
		return Verdict{}, false
	}
	v := m.verdict
	v.Nonce, v.Accepted, m.nonce = m.nonce, m.accepted.version(), 0
	return v, true
}

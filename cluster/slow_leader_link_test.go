package cluster_test

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func (r *linkRig) dialEight() (sessions []*client.Session) {
	for range 8 {
		sessions = append(sessions, r.Dial(r.Clients))
	}
	return sessions
}

// longestCall has each session make one call after another for a while.
func (r *linkRig) longestCall(sessions []*client.Session, d time.Duration) time.Duration {
	var calling sync.WaitGroup
	waits, until := make([]time.Duration, len(sessions)), time.Now().Add(d)
	for i, s := range sessions {
		calling.Go(func() {
			for ; time.Now().Before(until); time.Sleep(100 * time.Millisecond) {
				begun := time.Now()
				if _, err := s.Call(r.Ctx, make([]byte, 200)); !assert.NoError(r.T, err) {
					return
				}
				waits[i] = max(waits[i], time.Since(begun))
			}
		})
	}
	calling.Wait()
	return slices.Max(waits)
}

// delaySlowly takes steps, since a leap would be a silence, and bring an election by itself.
func (r *linkRig) delaySlowly(links func(testkit.Link) bool, delay time.Duration) {
	for step := range 8 {
		r.network.Impose(testkit.Rule{Match: links, Delay: delay * time.Duration(step+1) / 8})
		time.Sleep(200 * time.Millisecond)
	}
}

func TestALeaderBehindASlowLinkGivesWay(t *testing.T) {
	for name, slow := range map[string]func(*linkRig, func(testkit.Link) bool){
		"narrow": func(r *linkRig, links func(testkit.Link) bool) {
			r.network.Impose(testkit.Rule{Match: links, BytesPerSecond: 8 << 10})
		},
		"long": func(r *linkRig, links func(testkit.Link) bool) { r.delaySlowly(links, 400*time.Millisecond) },
	} {
		t.Run(name, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				r := startLinkRig(t)
				sessions := r.dialEight()
				slow(r, testkit.Around(r.leader, r.followers))
				assert.Less(t, r.longestCall(sessions, 4*time.Second), 3*time.Second)
				assert.Less(t, r.longestCall(sessions, 5*time.Second), 50*time.Millisecond)
				assert.NotEqual(t, client.Leader, r.Nodes[r.leader[0]].Status().Role)
			})
		})
	}
}

// No other leader could be elected over such links.
func TestTheLeadStaysWhenAllLinksTurnSlowAlike(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startLinkRig(t)
		sessions := r.dialEight()
		r.delaySlowly(testkit.Between(r.Members(), r.Members()), 400*time.Millisecond)
		r.longestCall(sessions, 15*time.Second)
		assert.Equal(t, r.term, r.Nodes[1].Status().Term)
	})
}

// An election would need the vote that crosses the slow link, and so could never be won.
func TestALeaderBehindASlowLinkStaysIfTheOthersCannotDoWithoutIt(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		r := startLinkRig(t)
		sessions := r.dialEight()
		r.Stop(r.followers[0])
		r.delaySlowly(testkit.Around(r.leader, r.followers), 400*time.Millisecond)
		r.longestCall(sessions, 10*time.Second)
		assert.Equal(t, r.term, r.Nodes[r.leader[0]].Status().Term)
		assert.Equal(t, 1, r.Log.Count("asks the others to elect another"))
	})
}

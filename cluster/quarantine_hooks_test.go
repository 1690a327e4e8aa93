package cluster_test

import (
	"bytes"
	"context"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
	"github.com/lockstep-rsm/lockstep/service"
)

// brittle answers each message with the calls that it has had. Its build panics in one, once a message has armed it.
type brittle struct {
	service.Base
	panicsIn string
	newest   *atomic.Uint32
	cluster  service.Cluster
	calls    []string
}

func (b *brittle) AppVersions() (oldest, newest uint32) { return 1, b.newest.Load() }

func (b *brittle) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	b.cluster = c
	if snapshot == nil {
		return nil
	}
	text, err := io.ReadAll(snapshot)
	b.calls = strings.Split(string(text), ",")
	return err
}

func (b *brittle) OnTakeSnapshot(w io.Writer) error {
	_, err := io.WriteString(w, strings.Join(b.calls, ","))
	return err
}

func (b *brittle) called(name string) {
	armed := slices.Contains(b.calls, "arm")
	b.calls = append(b.calls, name)
	if armed && name == b.panicsIn {
		panic("cannot handle it")
	}
}

func (b *brittle) OnSessionOpen(s *service.ClientSession)       { b.called("open " + s.Name()) }
func (b *brittle) OnSessionDisconnect(s *service.ClientSession) { b.called("disconnect " + s.Name()) }
func (b *brittle) OnSessionResume(s *service.ClientSession)     { b.called("resume " + s.Name()) }
func (b *brittle) OnTimerEvent(service.Timer)                   { b.called("timer") }
func (b *brittle) OnSelfMessage([]byte)                         { b.called("self") }
func (b *brittle) OnNewLeadershipTermEvent(service.Leadership)  { b.called("term") }
func (b *brittle) OnAppVersionChange(_, _ uint32)               { b.called("version") }
func (b *brittle) OnConfigChange(service.ConfigChange)          { b.called("config") }

func (b *brittle) OnSessionTakeover(s *service.ClientSession, _ service.Takeover) {
	b.called("takeover " + s.Name())
}

func (b *brittle) OnSessionClose(s *service.ClientSession, _ service.CloseReason) {
	b.called("close " + s.Name())
}

func (b *brittle) OnSessionMessage(s *service.ClientSession, msg []byte) {
	b.called(string(msg))
	switch string(msg) {
	case "schedule":
		_ = b.cluster.ScheduleTimer(service.Timer{Kind: 3, ID: 7, Deadline: b.cluster.Time()})
	case "offer":
		_ = b.cluster.Offer(msg)
	}
	s.Offer([]byte(strings.Join(b.calls, ",")))
}

func TestAQuarantineGetsPastAPanicInAnyHook(t *testing.T) {
	type provocation func(ctx context.Context, c *clustertest.Cluster, s *client.Session)
	sending := func(text string) provocation {
		return func(ctx context.Context, _ *clustertest.Cluster, s *client.Session) { _, _ = s.Send(ctx, []byte(text)) }
	}
	// visiting opens the session "x" again and again, and stays away for long enough to be missed.
	visiting := func(end func(*client.Session, context.Context) error) provocation {
		return func(ctx context.Context, c *clustertest.Cluster, _ *client.Session) {
			config := c.ClientConfig()
			config.Session.Name, config.Session.DisconnectTimeout = "x", 100*time.Millisecond
			for s, err := client.Dial(ctx, config); err == nil && end(s, ctx) == nil; s, err = client.Dial(ctx, config) {
				time.Sleep(4 * config.Session.DisconnectTimeout)
			}
		}
	}
	detach := func(s *client.Session, _ context.Context) error { s.Detach(); return nil }
	for panicsIn, c := range map[string]struct {
		named   string
		provoke provocation
	}{
		"timer":        {"OnTimerEvent for the timer of kind 3 and id 7", sending("schedule")},
		"self":         {"OnSelfMessage for the service's message 1 to itself", sending("offer")},
		"open x":       {"OnSessionOpen for session 2", visiting((*client.Session).Close)},
		"close x":      {"OnSessionClose for session 2", visiting((*client.Session).Close)},
		"disconnect x": {"OnSessionDisconnect for session 2", visiting(detach)},
		"resume x":     {"OnSessionResume for session 2", visiting(detach)},
		"takeover x":   {"OnSessionTakeover for session 2", visiting(detach)},
		"term": {"OnNewLeadershipTermEvent for term", func(ctx context.Context, c *clustertest.Cluster, _ *client.Session) {
			_, _ = client.TransferLeader(ctx, c.ClientConfig(), 0)
		}},
		"config": {"OnConfigChange for the change to limit", func(ctx context.Context, c *clustertest.Cluster, _ *client.Session) {
			_, _ = client.SetValue(ctx, c.ClientConfig(), client.Set{Name: "limit", Text: "1"})
		}},
		"version": {"OnAppVersionChange for the activation of application version 2", func(ctx context.Context, c *clustertest.Cluster, _ *client.Session) {
			_, _ = client.ActivateVersion(ctx, c.ClientConfig(), 2)
		}},
	} {
		t.Run(panicsIn, func(t *testing.T) {
			testkit.RunSimulated(t, func(t *testing.T) {
				var newest atomic.Uint32
				newest.Store(1)
				p := startPoisonedWith(t, func(cluster.MemberID) service.ClusteredService { return &brittle{panicsIn: panicsIn, newest: &newest} })
				p.Sync()
				newest.Store(2)
				p.Restart(p.Members()...)
				s := p.Dial()
				_, err := s.Call(p.ctx, []byte("arm"))
				require.NoError(t, err)

				p.provoke(func(ctx context.Context) { c.provoke(ctx, p.Cluster, s) })
				poison, err := p.quarantine(p.Members()...)
				require.NoError(t, err)
				assert.Contains(t, poison.Call(), c.named)

				// The second time, from an image.
				for range 2 {
					p.Restart(p.Members()...)
					replies, err := s.Call(p.ctx, []byte("go on"))
					require.NoError(t, err)
					_, since, _ := strings.Cut(string(replies[len(replies)-1]), "arm")
					assert.NotContains(t, strings.Split(since, ","), panicsIn)
					p.snapshot()
				}
			})
		})
	}
}

func TestAMemberThatMissedTheQuarantineOfATermCanFollowSuit(t *testing.T) {
	testkit.RunSimulated(t, func(t *testing.T) {
		var newest atomic.Uint32
		newest.Store(1)
		p := startPoisonedWith(t, func(cluster.MemberID) service.ClusteredService { return &brittle{panicsIn: "term", newest: &newest} })
		s := p.Dial()
		_, err := s.Call(p.ctx, []byte("arm"))
		require.NoError(t, err)
		late := p.follower()
		others, had := p.others(late), p.Sync()
		p.Stop(late)
		transfer := func(ctx context.Context) { _, _ = client.TransferLeader(ctx, p.ClientConfig(), 0) }
		p.provoke(transfer)
		_, err = p.quarantine(others...)
		require.NoError(t, err)
		p.Restart(others...)
		p.await("the log is trimmed", func() bool {
			_, err := s.Call(p.ctx, bytes.Repeat([]byte("x"), 10<<10))
			require.NoError(t, err)
			p.snapshot()
			return min(p.Node(others[0]).Status().FirstPosition, p.Node(others[1]).Status().FirstPosition) > had+20
		})

		// It is sent an image from after that term, and so stops only at the next.
		p.Restart(late)
		p.Sync()
		transfer(p.ctx)
		require.Equal(t, "OnNewLeadershipTermEvent", p.awaitCrash(late).Hook)
		p.Sync()
		_, err = p.quarantine(late)
		require.NoError(t, err)
		p.Restart(late)
		p.snapshot()
	})
}

// provoke runs something until it has crashed the cluster.
func (p *poisoned) provoke(do func(context.Context)) {
	ctx, cancel := context.WithCancel(p.ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		do(ctx)
	}()
	p.await("a member has crashed", func() bool {
		return slices.ContainsFunc(p.Running(), func(id cluster.MemberID) bool { return p.Node(id).Err() != nil })
	})
	cancel()
	<-done
	crash := p.crashAll()
	assert.Contains(p.t, crash.Error(), "in "+crash.Hook)
}

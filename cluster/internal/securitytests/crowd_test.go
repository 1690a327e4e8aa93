package securitytests

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

var fullCrowd = flag.Bool("full-crowd", false, "also reconnect 5,000 sessions, with and without TLS, which needs an idle machine")

const (
	crowdRole     = "crowd"
	crowdPatience = 3 * time.Minute
)

// crowd is many sessions in a process of their own, so that their goroutines do not queue with the nodes'.
type crowd struct {
	Config   client.Config
	Sessions int
}

func TestMain(m *testing.M) {
	if parent := testkit.ParentOf(crowdRole); parent != nil {
		var c crowd
		err := parent.Receive(&c)
		if err == nil {
			c.run(parent)
		}
		testkit.ExitWith(err)
	}
	testkit.Main(m)
}

// run opens the sessions, and has each make a call at every order. It reports each step.
func (c crowd) run(parent *testkit.Parent) {
	ctx, cancel := context.WithTimeout(context.Background(), crowdPatience)
	defer cancel()
	sessions := make([]*client.Session, c.Sessions)
	together := func(do func(i int) error) bool {
		errs := make([]error, len(sessions))
		var running sync.WaitGroup
		for i := range sessions {
			running.Go(func() { errs[i] = do(i) })
		}
		running.Wait()
		err := cmp.Or(errs...)
		return parent.Send(cmp.Or(err, errors.New("done")).Error()) == nil && err == nil
	}
	ok := together(func(i int) (err error) {
		sessions[i], err = client.Dial(ctx, c.Config)
		return err
	})
	for ok && parent.Receive(new(string)) == nil {
		ok = together(func(i int) error {
			_, err := sessions[i].Call(ctx, nil)
			return err
		})
	}
}

// It is not parallel, since it takes all the CPU that there is.
func TestACrowdGetsBackInAfterAFailover(t *testing.T) {
	type size struct {
		sessions, limit int
		tls             bool
	}
	sizes := []size{{sessions: 64, limit: 16, tls: true}}
	if *fullCrowd {
		sizes = append(sizes, size{sessions: 5000}, size{sessions: 5000, tls: true})
	}
	for _, size := range sizes {
		t.Run(fmt.Sprintf("%+v", size), func(t *testing.T) {
			c := clustertest.Start(t, newWhoami, clustertest.Options{TLS: size.tls, Configure: func(c *cluster.Config) {
				c.MaxUnauthenticated, c.SessionTimeout = int64(size.limit), crowdPatience
			}})
			config := c.ClientConfig()
			config.ReconnectTimeout, config.Session.DisconnectTimeout = crowdPatience, crowdPatience
			config.Addresses = slices.Insert(config.Addresses, 0, config.Addresses[c.Leader()-1])
			child, err := testkit.StartProcess(testkit.ProcessConfig{Role: crowdRole, Output: t.Output()})
			require.NoError(t, err)
			t.Cleanup(child.Kill)
			require.NoError(t, child.Send(crowd{Config: config, Sessions: size.sessions}))
			step := func(what string) {
				start := time.Now()
				var report string
				require.NoError(t, child.Receive(&report, 0))
				require.Equal(t, "done", report)
				t.Logf("%s in %v, by term %d", what, time.Since(start), c.Node(c.Leader()).Status().Term)
			}
			step("opened")
			c.Stop(c.Leader())
			require.NoError(t, child.Send("call"))
			step("back")
		})
	}
}

package securitytests

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
)

var fullCrowd = flag.Bool("full-crowd", false, "also reconnect 5,000 sessions, with and without TLS, which needs an idle machine")

const (
	crowdVariable = "LOCKSTEP_TEST_CROWD"
	crowdPatience = 3 * time.Minute
)

// crowd is many sessions in a process of their own, so that their goroutines do not queue with the nodes'.
type crowd struct {
	Config   client.Config
	Sessions int
}

func TestMain(m *testing.M) {
	if spec := os.Getenv(crowdVariable); spec != "" {
		var c crowd
		if err := json.Unmarshal([]byte(spec), &c); err == nil {
			c.run()
		}
		return
	}
	m.Run()
}

// run opens the sessions, and has each make a call for every line of its input. It reports each step in a line.
func (c crowd) run() {
	ctx, cancel := context.WithTimeout(context.Background(), crowdPatience)
	defer cancel()
	c.Config.Shared = new(client.Shared)
	sessions := make([]*client.Session, c.Sessions)
	together := func(do func(i int) error) bool {
		errs := make([]error, len(sessions))
		var running sync.WaitGroup
		for i := range sessions {
			running.Go(func() { errs[i] = do(i) })
		}
		running.Wait()
		fmt.Println(cmp.Or(cmp.Or(errs...), errors.New("done")))
		return cmp.Or(errs...) == nil
	}
	ok := together(func(i int) (err error) {
		sessions[i], err = client.Dial(ctx, c.Config)
		return err
	})
	for input := bufio.NewScanner(os.Stdin); ok && input.Scan(); {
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
			spec, err := json.Marshal(crowd{Config: config, Sessions: size.sessions})
			require.NoError(t, err)
			child := exec.CommandContext(t.Context(), os.Args[0])
			child.Env, child.Stderr = append(os.Environ(), crowdVariable+"="+string(spec)), t.Output()
			orders, inErr := child.StdinPipe()
			output, outErr := child.StdoutPipe()
			require.NoError(t, errors.Join(inErr, outErr, child.Start()))
			t.Cleanup(func() { _ = child.Wait() })
			reports := bufio.NewScanner(output)
			step := func(what string) {
				start := time.Now()
				reports.Scan()
				require.Equal(t, "done", reports.Text())
				t.Logf("%s in %v, by term %d", what, time.Since(start), c.Node(c.Leader()).Status().Term)
			}
			step("opened")
			c.Stop(c.Leader())
			_, err = fmt.Fprintln(orders)
			require.NoError(t, err)
			step("back")
		})
	}
}

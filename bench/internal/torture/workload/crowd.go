package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep-rsm/lockstep/bench/internal/torture/history"
	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// kind is one way to use the cluster. Its run is called again and again, until the crowd finishes.
type kind struct {
	name string
	run  func(context.Context, *user) error
}

var kinds []kind

func addKind(k kind) { kinds = append(kinds, k) }

// Kinds is how many kinds of client there are. A crowd of that size has one of each.
func Kinds() int { return len(kinds) }

// CrowdConfig describes the clients of one process.
type CrowdConfig struct {
	// Name starts each client's name. A process that takes the place of a killed one has the same.
	Name      string
	Seed      uint64
	Size      int
	Addresses []string
	// Dial is that of client.Config.
	Dial func(context.Context, string) (net.Conn, error) `json:"-"`
	// Pace is a client's mean pause between two requests.
	Pace time.Duration
}

// Crowd is running clients.
type Crowd struct {
	config    CrowdConfig
	cluster   client.Config
	past      *history.History
	record    history.Recorder
	confirmed atomic.Int64
	answered  atomic.Bool
	finishing chan struct{}
	done      chan struct{}
	// waiting has a *Waited as a key for each wait that is under way.
	waiting sync.Map
}

// user is one client. It belongs to one goroutine.
type user struct {
	*Crowd
	name   string
	random *rand.Rand
}

// StartCrowd runs clients until Finish, or until the context ends. Their errors are recorded as violations.
// The past is what the killed processes of the same name have recorded.
func StartCrowd(ctx context.Context, config CrowdConfig, past *history.History, record history.Recorder) *Crowd {
	c := &Crowd{config: config, past: past, record: record, finishing: make(chan struct{}), done: make(chan struct{})}
	c.cluster = ClientConfig(config.Addresses, config.Dial)
	var running sync.WaitGroup
	for i := range config.Size {
		k := kinds[i%len(kinds)]
		u := &user{Crowd: c, name: fmt.Sprintf("%s/%s-%d", config.Name, k.name, i), random: rand.New(rand.NewPCG(config.Seed, uint64(i)))}
		running.Go(func() {
			for u.pause(ctx, 1) {
				if err := k.run(ctx, u); err != nil && !errors.Is(err, client.ErrClosed) && ctx.Err() == nil {
					record(history.Violation{Check: "clients", Text: fmt.Sprintf("%s: %v", u.name, err)})
					return
				}
			}
		})
	}
	go func() {
		running.Wait()
		close(c.done)
	}()
	return c
}

// Confirmed grows whenever a client is told that a message was applied.
func (c *Crowd) Confirmed() int64 { return c.confirmed.Load() }

// Answered reports whether any message has had a reply yet.
func (c *Crowd) Answered() bool { return c.answered.Load() }

// Finish has each client see its requests through and close its session. It may be called once.
func (c *Crowd) Finish() { close(c.finishing) }

// Done is closed when all clients have ended.
func (c *Crowd) Done() <-chan struct{} { return c.done }

// ClientConfig is for clients that wait out any fault.
func ClientConfig(addresses []string, dial func(context.Context, string) (net.Conn, error)) client.Config {
	return client.Config{Addresses: addresses, ReconnectTimeout: time.Hour, Dial: dial, Shared: new(client.Shared)}
}

// pause waits for some paces on average, and reports whether the client is to go on.
func (u *user) pause(ctx context.Context, paces int) bool {
	select {
	case <-time.After(time.Duration(u.random.Int64N(2 * int64(paces) * int64(u.config.Pace)))):
	case <-u.finishing:
	case <-ctx.Done():
	}
	return ctx.Err() == nil && !u.isFinishing()
}

func (c *Crowd) isFinishing() bool {
	select {
	case <-c.finishing:
		return true
	default:
		return false
	}
}

// untilFinish returns a context that also ends with Finish.
func (c *Crowd) untilFinish(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		select {
		case <-c.finishing:
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

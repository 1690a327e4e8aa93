package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/watch"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// watchHeartbeat is how often a quiet watcher shows that it is alive. A node waits for a minute.
const watchHeartbeat = 15 * time.Second

var errUnacknowledged = errors.New("the last update has had neither Ack nor Nack")

// WatchOptions adjust a watch.
type WatchOptions struct {
	// Name tells the watcher from others in "lockstep config status". The default is the program's name and process id.
	Name string
}

// watcher is what watches of all topics share: a goroutine that keeps a connection to one replica after another,
// and never waits for the application.
type watcher struct {
	replicas *replicaFinder
	stop     context.CancelCauseFunc
	done     chan struct{}
	// incarnation is the goroutine's, once the watch has begun.
	incarnation lockstep.Incarnation

	// writing is a lock that keeps the frames in the order in which the mirror made them, and guards the two fields
	// below. It is taken before mu. It is a channel because a write may wait, and simulated time stands still while
	// any goroutine waits for a mutex.
	writing chan struct{}
	current *replicaConn
	wroteAt time.Time

	mu      sync.Mutex
	changed condition
	mirror  watch.Mirror
	// outage is for the next receive, and err for all from then on.
	outage, err error
}

func startWatcher(ctx context.Context, config Config, options WatchOptions, topic lockstep.WatchTopic, names []string) (*watcher, error) {
	if err := watch.CheckLabel(options.Name); err != nil {
		return nil, err
	}
	config.Replica = ReplicaConfig{} // that is for streams and queries
	replicas, err := newReplicaFinder(config)
	if err != nil {
		return nil, err
	}
	replicas.anywhere = true
	label := cmp.Or(options.Name, fmt.Sprintf("%.24s[%d]", wire.Printable(filepath.Base(os.Args[0])), os.Getpid()))
	replicas.opening = func(cluster string) []byte {
		return new(wire.Encoder).Watch(wire.Watch{Cluster: cluster, Topic: topic, Label: label})
	}
	w := &watcher{replicas: replicas, done: make(chan struct{}), writing: make(chan struct{}, 1)}
	w.mirror.Ask(names)
	c, err := replicas.search(ctx, w.begin)
	if err != nil {
		replicas.close()
		return nil, err
	}
	var life context.Context
	life, w.stop = context.WithCancelCause(context.Background())
	go func() {
		defer close(w.done)
		defer replicas.close()
		err := w.run(life, c)
		w.mu.Lock()
		defer w.mu.Unlock()
		w.err = cmp.Or(context.Cause(life), err)
		w.changed.broadcast()
	}()
	return w, nil
}

// begin returns once a replica has answered with all that is watched.
func (w *watcher) begin(c *replicaConn) error {
	if w.incarnation != 0 && w.incarnation != c.incarnation {
		return fmt.Errorf("%w: the watch is of %016x, and %s of %016x", ErrOtherIncarnation, uint64(w.incarnation), c.Address, uint64(c.incarnation))
	}
	w.update(func() []byte {
		w.current = c
		return new(wire.Encoder).Want(w.mirror.Want())
	})
	for {
		if warm, err := w.take(c); err != nil {
			return err
		} else if warm {
			w.incarnation = c.incarnation
			return nil
		}
	}
}

func (w *watcher) follow(c *replicaConn) (err error) {
	for err == nil {
		_, err = w.take(c)
	}
	return err
}

// take handles one frame, and reports whether the last request has had its answer.
func (w *watcher) take(c *replicaConn) (warm bool, _ error) {
	frame, err := c.Next()
	if err != nil {
		return false, err
	}
	w.update(func() (reply []byte) {
		switch frame.Kind {
		case schema.BodyWait:
			if time.Since(w.wroteAt) >= watchHeartbeat {
				reply = new(wire.Encoder).Wait()
			}
		case schema.BodyPush:
			reply, err = w.takePush(frame)
		case schema.BodyPlace:
			err = &notServed{address: c.Address, Place: wire.Place{Outcome: schema.OutcomeBehind}}
		default:
			err = frame.Unexpected()
		}
		warm = w.mirror.Warm()
		return reply
	})
	return warm, err
}

func (w *watcher) takePush(frame wire.Frame) (reply []byte, _ error) {
	push, err := frame.Push()
	if err != nil {
		return nil, err
	}
	verdict, send, err := w.mirror.Push(push)
	if send {
		reply = new(wire.Encoder).Verdict(verdict)
	}
	w.outage = nil
	w.changed.broadcast()
	return reply, err
}

// update calls change under both locks, and then sends the frame that it returns, if any. A broken connection is left
// to the goroutine that reads it.
func (w *watcher) update(change func() (frame []byte)) {
	w.writing <- struct{}{}
	defer func() { <-w.writing }()
	w.mu.Lock()
	frame := change()
	w.mu.Unlock()
	if frame == nil {
		return
	}
	c := w.current
	w.wroteAt = time.Now()
	err := c.SetWriteDeadline(w.wroteAt.Add(c.Silence))
	if err == nil {
		_, err = c.Write(frame)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.close()
	}
}

func (w *watcher) run(ctx context.Context, c *replicaConn) error {
	for {
		began := time.Now()
		err := c.attempt(ctx, w.follow)
		if dial.Classify(err) == dial.Final {
			return err
		}
		w.replicas.demote(c.Address)
		// Members that take a watcher only to drop it must not have it spin.
		dial.Pause(ctx, dial.MinPause-time.Since(began))
		if c, err = w.reconnect(ctx); err != nil {
			return err
		}
	}
}

// reconnect goes on past Config.ReconnectTimeout, and has the next receive report the outage.
func (w *watcher) reconnect(ctx context.Context) (*replicaConn, error) {
	for {
		c, err := w.replicas.search(ctx, w.begin)
		if !errors.Is(err, ErrUnavailable) {
			return c, err
		}
		w.mu.Lock()
		w.outage = err
		w.mirror.Owe()
		w.changed.broadcast()
		w.mu.Unlock()
	}
}

func (w *watcher) receive(ctx context.Context) (lockstep.ConfigUpdate, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for {
		switch outage := w.outage; {
		case w.err != nil:
			return lockstep.ConfigUpdate{}, w.err
		case w.mirror.Judging():
			return lockstep.ConfigUpdate{}, errUnacknowledged
		case outage != nil:
			w.outage = nil
			return lockstep.ConfigUpdate{}, outage
		}
		if update, due := w.mirror.Take(); due {
			return update, nil
		}
		if err := w.changed.wait(ctx, &w.mu); err != nil {
			return lockstep.ConfigUpdate{}, err
		}
	}
}

func (w *watcher) ask(names []string) {
	w.update(func() []byte {
		w.mirror.Ask(names)
		return new(wire.Encoder).Want(w.mirror.Want())
	})
}

// Ack says that the last update received is in use. It does nothing if that has been answered.
func (w *watcher) Ack() { w.answer(false, "") }

// Nack says why the last update received is not in use, for "lockstep config status". No other comes until something
// watched has changed. The first 512 bytes of the reason are kept.
func (w *watcher) Nack(reason error) { w.answer(true, fmt.Sprint(reason)) }

func (w *watcher) answer(rejected bool, reason string) {
	w.update(func() []byte {
		if verdict, send := w.mirror.Answer(rejected, reason); send {
			return new(wire.Encoder).Verdict(verdict)
		}
		return nil
	})
}

// Close ends the watch. A receive then returns ErrClosed.
func (w *watcher) Close() {
	w.stop(fmt.Errorf("%w: Close was called on the watch", ErrClosed))
	<-w.done
}

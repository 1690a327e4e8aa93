package consensus

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/auth"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/watch"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

var (
	errBehind = errors.New("the watcher would do better on another member")
	waitFrame = new(wire.Encoder).Wait()
)

// watcher is a connection that is pushed one topic. Any replica serves it. One goroutine reads it, and another
// does all else; that one takes each state as it is when it gets to it, so nothing is queued for a slow watcher.
type watcher struct {
	reader
	opening    wire.Watch
	greeted    ids.Cluster
	id         uint64
	since      time.Time
	keepalives *time.Ticker

	// mu is for those who list the watchers. It is never held during a write.
	mu   sync.Mutex
	feed watch.Feed
}

// watcherSays is a Want, a Verdict, or the error that ends the connection.
type watcherSays struct {
	want    watch.Want
	verdict watch.Verdict
	err     error
}

func (m *Module) serveWatcher(conn net.Conn, frames *wire.Reader, first wire.Frame, who auth.Principal) error {
	opening, err := first.Watch()
	if err != nil {
		return err
	}
	if err := m.checkCluster(ids.Cluster{Name: opening.Cluster}); err != nil {
		return err
	}
	w := &watcher{reader: reader{Module: m, conn: conn, who: who}, opening: opening, since: time.Now()}
	if !accept.Plentiful(conn) || !m.watches.add(w, m.config.MaxWatchers) {
		return &refusal{Code: schema.RefusalBusy, Text: "the node has as many watchers as max_watchers, or its limit on open files, allows"}
	}
	defer m.watches.remove(w)
	defer context.AfterFunc(m.ctx, func() { _ = conn.Close() })()
	if w.greeted, err = w.greet(); err != nil {
		return err
	}
	w.keepalives = time.NewTicker(wire.MaxKeepalive)
	defer w.keepalives.Stop()
	// The listener ends when the connection is closed, which the caller does after its last word.
	said, ended := make(chan watcherSays), make(chan struct{})
	defer close(ended)
	m.running.Go(func() {
		for s := (watcherSays{}); s.err == nil; {
			s = w.listen(frames)
			select {
			case said <- s:
			case <-ended:
				return
			}
		}
	})
	if err := w.run(said); !errors.Is(err, errBehind) {
		return err
	}
	return w.tell(behind)
}

func (w *watcher) listen(frames *wire.Reader) (s watcherSays) {
	for {
		if s.err = w.conn.SetReadDeadline(time.Now().Add(readerPatience)); s.err != nil {
			return s
		}
		var frame wire.Frame
		switch frame, s.err = frames.Next(wire.MaxWantBytes); {
		case s.err != nil:
		case frame.Kind == schema.BodyWait:
			continue
		case frame.Kind == schema.BodyWant:
			s.want, s.err = frame.Want()
		case frame.Kind == schema.BodyVerdict:
			s.verdict, s.err = frame.Verdict()
		default:
			s.err = frame.Unexpected()
		}
		return s
	}
}

func (w *watcher) run(said <-chan watcherSays) error {
	for {
		current, replaced := w.topicState(w.opening.Topic)
		w.mu.Lock()
		older := w.feed.Behind(current)
		push, due := w.feed.Next(current, time.Now())
		w.mu.Unlock()
		if older {
			return errBehind
		}
		var err error
		if due {
			if err = w.push(push); err != nil {
				return err
			}
		}
		select {
		case <-replaced:
		case s := <-said:
			if err = s.err; err == nil && s.want.Names == nil {
				w.mu.Lock()
				w.feed.Answer(s.verdict)
				w.mu.Unlock()
			} else if err == nil {
				err = w.ask(s.want)
			}
		case <-w.keepalives.C:
			err = w.keepOrDismiss()
		}
		if err != nil {
			return err
		}
	}
}

func (w *watcher) keepOrDismiss() error {
	if w.lagging() {
		return errBehind
	}
	return w.write(waitFrame)
}

// ask answers from no state that is older than the request: a node that has restarted passes through old ones.
func (w *watcher) ask(want watch.Want) error {
	for _, name := range want.Names {
		if err := w.mayWatch(name); err != nil {
			return err
		}
	}
	for asked := time.Now(); ; {
		proven, advanced := w.readiness.demand(asked)
		if proven {
			break
		}
		select {
		case <-advanced:
		case <-w.ctx.Done():
			return w.ctx.Err()
		case <-w.keepalives.C:
			if err := w.keepOrDismiss(); err != nil {
				return err
			}
		}
	}
	if history, _ := w.history(); history != w.greeted {
		return errBehind // it has caught up past a restore, and versions compare only within one history
	}
	if w.opening.Topic == watch.View {
		want.After = max(want.After, 1) // no leader has issued version 0
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.feed.Ask(want)
	return nil
}

func (w *watcher) mayWatch(name string) error {
	select {
	case <-w.keepalives.C: // many calls of a hook add up
		if err := w.write(waitFrame); err != nil {
			return err
		}
	default:
	}
	request := auth.Request{Principal: w.who, Action: auth.Status}
	if w.opening.Topic == watch.Config {
		request.Action = auth.ReadConfig
		request.Value, request.Prefix = strings.CutSuffix(name, watch.Wildcard)
	}
	return w.authorize(w.conn, request)
}

func (w *watcher) push(push watch.Push) error {
	names := w.feed.Names() // only this goroutine changes them
	for _, v := range push.Values {
		// A right to a value is none to what it depends on.
		if !slices.ContainsFunc(names, func(name string) bool { return watch.Covers(name, v.Name) }) {
			if err := w.mayWatch(v.Name); err != nil {
				return err
			}
		}
	}
	encoder := wire.BorrowEncoder()
	defer encoder.Return()
	for _, part := range push.Parts() {
		if err := w.write(encoder.Push(part)); err != nil {
			return err
		}
	}
	return nil
}

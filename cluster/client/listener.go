package client

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	// maxNotices may wait for one listener.
	maxNotices = 256
	// listenerGrace is how long a Close waits for a listener, which may be the very one that called it.
	listenerGrace = time.Second
)

// NoticeKind is what a Notice is about.
type NoticeKind string

// The kinds of Notice.
const (
	// ViewChanged has the View: the first that a node has confirmed, and then each newer one that is seen.
	ViewChanged NoticeKind = "view"
	// LeaderChanged follows a ViewChanged that is the first of its term. It has the View, and the leader's Address.
	LeaderChanged NoticeKind = "leader"
	// SessionOpened is a session's first notice. It has the Address that it is connected to.
	SessionOpened NoticeKind = "opened"
	// SessionDisconnected has the Address that was lost, and Err. The session is looking for the leader.
	SessionDisconnected NoticeKind = "disconnected"
	// SessionResumed has the Address at which the session goes on.
	SessionResumed NoticeKind = "resumed"
	// SessionClosed is a session's last notice. Err is a *ClosedError.
	SessionClosed NoticeKind = "closed"
)

// Notice is what Config.Listener is told. The listener owns it.
type Notice struct {
	// Kind is what the notice is about.
	Kind NoticeKind
	// Session is 0 for a reader or a subscription.
	Session SessionID
	// Address is a node's client address. The Kind says which of Address, View and Err are set, and what they mean.
	Address string
	View    View
	Err     error
	// Missed counts the notices just before this one that were dropped, since the listener was too far behind.
	Missed int
}

// listener has a goroutine only while there is a notice to deliver, and notify never waits. A nil listener drops every notice.
type listener struct {
	callback func(Notice)
	session  SessionID

	mu    sync.Mutex
	queue []Notice
	// idle is closed when the goroutine ends. It is nil while there is none.
	idle chan struct{}
}

func (l *listener) notify(n Notice) {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	n.Session = l.session
	l.queue = append(l.queue, n)
	if len(l.queue) > maxNotices {
		l.dropOne()
	}
	if l.idle == nil {
		l.idle = make(chan struct{})
		go l.deliver()
	}
}

func (l *listener) notifyView(view View, newTerm bool) {
	l.notify(Notice{Kind: ViewChanged, View: view})
	if newTerm {
		l.notify(Notice{Kind: LeaderChanged, View: view, Address: view.Member(view.Leader).Address})
	}
}

// dropOne drops the oldest notice that a later one of its kind outdates, so that the latest of each arrives.
func (l *listener) dropOne() {
	for i, old := range l.queue {
		if slices.ContainsFunc(l.queue[i+1:], func(n Notice) bool { return n.Kind == old.Kind }) {
			l.queue[i+1].Missed += old.Missed + 1
			l.queue = slices.Delete(l.queue, i, i+1)
			return
		}
	}
}

func (l *listener) deliver() {
	for n, more := l.next(); more; n, more = l.next() {
		n.View.Members = slices.Clone(n.View.Members)
		for i, m := range n.View.Members {
			n.View.Members[i].Groups = slices.Clone(m.Groups)
		}
		l.callback(n)
	}
}

func (l *listener) next() (n Notice, more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	more = len(l.queue) > 0
	if more {
		n, l.queue = l.queue[0], l.queue[1:]
	} else {
		close(l.idle)
		l.queue, l.idle = nil, nil
	}
	return n, more
}

// drain waits a little for the listener to have been called with every notice.
func (l *listener) drain(ctx context.Context) {
	if l == nil {
		return
	}
	l.mu.Lock()
	idle := l.idle
	l.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(listenerGrace):
		case <-ctx.Done():
		}
	}
}

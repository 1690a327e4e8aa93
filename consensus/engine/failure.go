package engine

import "sync/atomic"

// failure stands in for returning an error to dragonboat, which would panic the embedder's process. Once it is set,
// nothing is sent and the commit position stands still, so what Raft believes has no effect.
type failure struct {
	// cut ends the node's traffic, and report hears of the first error.
	cut    func()
	report func(error)
	// closed is closed once the engine has stopped its replica.
	closed chan struct{}
	first  atomic.Pointer[error]
}

func newFailure(cut func(), report func(error)) *failure {
	return &failure{cut: cut, report: report, closed: make(chan struct{})}
}

func (f *failure) set(err error) {
	f.cut()
	if f.first.CompareAndSwap(nil, &err) {
		f.report(err)
	}
}

// halt also holds Raft's step goroutine until Close, so that it takes no step on a false premise.
func (f *failure) halt(err error) {
	f.set(err)
	<-f.closed
}

func (f *failure) err() error {
	if first := f.first.Load(); first != nil {
		return *first
	}
	return nil
}

package transport

import (
	"sync/atomic"
	"time"
)

// reliefInterval is how often a reader is looked at. A timer for each piece of work would wake a thread each time.
const reliefInterval = 10 * time.Millisecond

// readWithRelief calls next until that fails, and does any work that it returns on the same goroutine. If two looks find
// that at the same work, another goroutine takes its place. Nothing waits for the first any more, since the work may wait for
// a hook that never returns.
func readWithRelief(next func() (work func(), err error)) error {
	// working has the number of the work that the reader is doing, or 0. Whoever clears it decides who reads on.
	var begun, working atomic.Uint64
	ended := make(chan error, 1)
	read := func() {
		for {
			work, err := next()
			if err != nil {
				ended <- err
				return
			}
			if work == nil {
				continue
			}
			number := begun.Add(1)
			working.Store(number)
			work()
			if !working.CompareAndSwap(number, 0) {
				return
			}
		}
	}
	go read()
	looks := time.NewTicker(reliefInterval)
	defer looks.Stop()
	for seen := uint64(0); ; {
		select {
		case err := <-ended:
			return err
		case <-looks.C:
		}
		number := working.Load()
		if number != 0 && number == seen && working.CompareAndSwap(number, 0) {
			go read()
		}
		seen = number
	}
}

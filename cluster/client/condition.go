package client

import (
	"context"
	"slices"
	"sync"
)

// condition is a sync.Cond whose wait ends with a context. It reuses its channels, so that a wait for
// each message is not an allocation for each. All calls are made under one mutex.
type condition struct {
	waiting, spare []chan struct{}
}

func (c *condition) wait(ctx context.Context, mu *sync.Mutex) (err error) {
	var wake chan struct{}
	if n := len(c.spare); n > 0 {
		wake, c.spare = c.spare[n-1], c.spare[:n-1]
	} else {
		wake = make(chan struct{}, 1)
	}
	c.waiting = append(c.waiting, wake)
	mu.Unlock()
	select {
	case <-wake:
		mu.Lock()
	case <-ctx.Done():
		mu.Lock()
		if i := slices.Index(c.waiting, wake); i >= 0 {
			c.waiting = slices.Delete(c.waiting, i, i+1)
		} else {
			<-wake
		}
		err = ctx.Err()
	}
	c.spare = append(c.spare, wake)
	return err
}

func (c *condition) broadcast() {
	for _, wake := range c.waiting {
		wake <- struct{}{}
	}
	c.waiting = c.waiting[:0]
}

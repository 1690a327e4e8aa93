package service

import (
	"errors"
	"fmt"
)

// maxCounter is more than any counter reaches in a cluster's life, and far below the value at which it would overflow.
const maxCounter = 1e18

// checkState refuses a loaded state that breaks what the agent relies on. The image's checksums say only
// that it is as it was written.
func (r *replica) checkState() error {
	if max(uint64(r.lastSession), r.timers.nextOrder, r.selfMessages.Head().Number, uint64(r.fence.Term)) > maxCounter {
		return errors.New("a counter of the agent's is out of range")
	}
	previous := SessionID(0)
	for _, s := range r.sessions.ordered {
		switch dropped, _ := s.outbox.Span(); {
		case s.ID() <= previous || s.ID() > r.lastSession:
			return fmt.Errorf("session %d follows session %d, and the last opened is %d", s.ID(), previous, r.lastSession)
		case r.sessions.byToken[s.tokenHash] != s || (s.name.name != "" && r.sessions.byName[s.name] != s):
			return fmt.Errorf("session %d has the token or the name of another", s.ID())
		case max(dropped, s.applied, s.epoch) > maxCounter:
			return fmt.Errorf("a counter of session %d is out of range", s.ID())
		}
		previous = s.ID()
	}
	return nil
}

package access

import (
	"sync"

	"github.com/lockstep-rsm/lockstep/internal/liveconfig"
)

// Places shares out something that there is a limit on, so that no principal takes the last of it from the others.
// The zero value has none taken.
type Places struct {
	mu    sync.Mutex
	taken int64
	held  map[string]int64
}

// Take reports whether a principal gets a place. If it does, Leave must follow. Where nobody is authenticated all
// have the empty name, and only the limit holds.
func (p *Places) Take(principal string, limit int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !liveconfig.LeavesRoom(principal, p.held[principal], limit-p.taken) {
		return false
	}
	if p.held == nil {
		p.held = map[string]int64{}
	}
	p.taken++
	p.held[principal]++
	return true
}

// Leave gives a place back.
func (p *Places) Leave(principal string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.taken--
	p.held[principal]--
	if p.held[principal] == 0 {
		delete(p.held, principal)
	}
}

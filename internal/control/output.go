package control

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/outbox"
)

// Confirmer hears of the agent's digests, and releases its Output. Only the agent calls it. After a method has
// returned false the replica has diverged, and applies nothing more.
type Confirmer interface {
	// Loaded gives the digest in an image, or 0 at the start of the log.
	Loaded(position lockstep.Position, digest uint64) bool
	// Recorded gives the record in the entry that is about to be applied.
	Recorded(confirm.Record) bool
	// Applied comes when all of an entry's output is held.
	Applied(position lockstep.Position, digest uint64) bool
}

// trusting is the Confirmer of an agent outside a node, which has nobody to ask.
type trusting struct{ output *Output }

func (t trusting) Loaded(position lockstep.Position, digest uint64) bool {
	return t.Applied(position, digest)
}

func (trusting) Recorded(confirm.Record) bool { return true }

func (t trusting) Applied(position lockstep.Position, _ uint64) bool {
	t.output.Release(position)
	return true
}

// Output holds what the agent has for the outside until its entry is released. The agent adds to it in the order of
// the entries, and any goroutine may release.
type Output struct {
	released atomic.Uint64
	// onRelease is told of each step forward.
	onRelease func()

	mu       sync.Mutex
	outboxes []HeldOutbox
	effects  []heldEffect
}

// HeldOutbox is an outbox as an entry has left it.
type HeldOutbox struct {
	Outbox *outbox.Outbox
	Mark   outbox.Mark
}

type heldEffect struct {
	position lockstep.Position
	do       func()
}

// Released is the last entry whose output has been let out.
func (o *Output) Released() lockstep.Position { return lockstep.Position(o.released.Load()) }

// HoldOutboxes copies the list. It must come before the entry is released.
func (o *Output) HoldOutboxes(outboxes []HeldOutbox) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.outboxes = append(o.outboxes, outboxes...)
}

// Hold has do called once an entry is released, after that entry's outboxes have been. It may be called at once.
func (o *Output) Hold(position lockstep.Position, do func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if position <= o.Released() {
		do()
	} else {
		o.effects = append(o.effects, heldEffect{position, do})
	}
}

// Drop forgets all that is held, for a replica that is being replaced.
func (o *Output) Drop() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.outboxes, o.effects = nil, nil
}

// maxPushed is how many sessions' replies the goroutine that releases them writes itself. More are worth other cores.
const maxPushed = 8

// Release lets out all through an entry. It may wait for the module to take an event, so the module's loop must
// not call it.
func (o *Output) Release(position lockstep.Position) {
	var room [maxPushed]outbox.Egress
	for _, egress := range o.release(position, room[:0]) {
		egress.Push()
	}
}

// release returns as many to be pushed as there is capacity for, and wakes the others.
func (o *Output) release(position lockstep.Position, pushed []outbox.Egress) []outbox.Egress {
	o.mu.Lock()
	defer o.mu.Unlock()
	if position <= o.Released() {
		return nil
	}
	n := 0
	for ; n < len(o.outboxes) && o.outboxes[n].Mark.Position <= position; n++ {
		switch egress := o.outboxes[n].Outbox.Release(o.outboxes[n].Mark); {
		case egress == nil || slices.Contains(pushed, egress):
		case len(pushed) < cap(pushed):
			pushed = append(pushed, egress)
		default:
			egress.Wake()
		}
	}
	o.outboxes = slices.Delete(o.outboxes, 0, n)
	for n = 0; n < len(o.effects) && o.effects[n].position <= position; n++ {
		o.effects[n].do()
	}
	o.effects = slices.Delete(o.effects, 0, n)
	o.released.Store(uint64(position))
	o.onRelease()
	return pushed
}

// ErrDeferred is the outcome of a snapshot that had to wait for a release.
var ErrDeferred = errors.New("the output up to there is not confirmed yet, so the image is taken later")

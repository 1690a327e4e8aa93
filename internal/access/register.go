package access

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

// A change takes effect within one refreshInterval and two sweepIntervals.
const (
	refreshInterval = 500 * time.Millisecond
	sweepInterval   = time.Second
)

// Register holds a port's open connections, and cuts those that would no longer be allowed. It works beside them, so
// it costs a message nothing.
type Register struct {
	guard *Guard
	// keys is nil without TLS.
	keys   *pki.Keys
	logger *slog.Logger

	mu   sync.Mutex
	open map[*Permit]struct{}
}

// NewRegister takes nil keys without TLS. It cuts nothing until Run.
func NewRegister(guard *Guard, keys *pki.Keys, logger *slog.Logger) *Register {
	return &Register{guard: guard, keys: keys, logger: logger, open: map[*Permit]struct{}{}}
}

// Admit authenticates a client, and calls waiting now and then while a hook takes its time. The caller closes the permit.
func (r *Register) Admit(ctx context.Context, c Connection, waiting func()) (*Permit, *Denial) {
	who, denial := r.guard.authenticate(ctx, &c.Credentials, waiting)
	if denial != nil {
		return nil, denial
	}
	return r.add(&Permit{conn: c, who: who, tokenHash: sha256.Sum256([]byte(c.Credentials.Token))}), nil
}

// AdmitMember takes a connection that has shown a member's certificate. The caller closes the permit.
func (r *Register) AdmitMember(c Connection) *Permit { return r.add(&Permit{conn: c, member: true}) }

func (r *Register) add(p *Permit) *Permit {
	p.register, p.held = r, map[auth.Request]struct{}{}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.open[p] = struct{}{}
	return p
}

// remove reports whether the permit was still open.
func (r *Register) remove(p *Permit) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, open := r.open[p]
	delete(r.open, p)
	return open
}

func (r *Register) permits() []*Permit {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Keys(r.open))
}

// Run checks the connections until the context ends. The files, the sweep and the hooks have a goroutine each, so
// that a disk or a hook that hangs holds up nothing else.
func (r *Register) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	every := func(interval time.Duration, do func()) {
		running.Go(func() {
			for dial.Pause(ctx, interval) {
				do()
			}
		})
	}
	c := r.guard.config
	if c.Required {
		every(refreshInterval, r.refresh)
		every(sweepInterval, r.sweep)
	}
	if c.Authenticator != nil || c.Authorizer != nil {
		running.Go(func() { r.askHooks(ctx) })
	}
}

func (r *Register) refresh() {
	r.guard.rules()
	if r.keys != nil {
		r.keys.Refresh()
	}
}

// sweep cuts a connection that fails twice in a row, with the files read in between. A file that is written in place
// lacks entries for a moment, and that must not cut their clients.
func (r *Register) sweep() {
	now, cuts := r.guard.lastRules(), cutLog{}
	for _, p := range r.permits() {
		denial := p.check(now)
		if denial != nil && p.doubted {
			r.cut(p, denial, cuts)
		}
		p.doubted = denial != nil
	}
	cuts.write(r.logger)
}

func (r *Register) cut(p *Permit, denial *Denial, cuts cutLog) {
	if r.remove(p) {
		p.conn.Cut(denial)
		key := cutKey{principal: p.who.Name, denial: *denial}
		if c := p.conn.Credentials.Certificate; c != nil {
			key.serial = fmt.Sprintf("%X", c.SerialNumber)
		}
		cuts[key] = append(cuts[key], p.conn.Credentials.From.String())
	}
}

// cutLog gathers the addresses of connections that were cut, so that a crowd of one principal's takes one line.
type cutLog map[cutKey][]string

type cutKey struct {
	principal, serial string
	denial            Denial
}

const addressesLogged = 8

func (l cutLog) write(logger *slog.Logger) {
	for key, from := range l {
		slices.Sort(from)
		attrs := []any{"principal", key.principal, "reason", key.denial.Text, "connections", len(from), "from", from[:min(len(from), addressesLogged)]}
		if key.serial != "" {
			attrs = append(attrs, "serial", key.serial)
		}
		if key.denial.Detail != "" {
			attrs = append(attrs, "detail", key.denial.Detail)
		}
		logger.Warn("cut a client that is no longer allowed", attrs...)
	}
}

package service

import (
	"cmp"
	"log/slog"

	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/servicemetrics"
)

// observation decides which of an instance's lines and counts this node reports. None of it is replicated, so the
// service must be given nothing that depends on it.
type observation struct {
	observer control.Observer
	metrics  *servicemetrics.Set
	// logger is nil until the service asks for it.
	logger *slog.Logger
	// starting is set until OnStart has returned.
	starting bool
	// replicated is set while the hooks that run are those that every replica runs. The duty is then that of their term.
	replicated bool
	term       Term
	duty       control.Duty
}

func newObservation(config AgentConfig) observation {
	o := observation{observer: config.Observer, metrics: cmp.Or(config.Metrics, new(servicemetrics.Set)), starting: true}
	if o.observer == nil {
		o.observer = control.LogAll(nil)
	}
	o.metrics.BeginInstance()
	o.setReplicated(false)
	return o
}

// beginBatch comes before the hooks of a batch that was committed in its own term.
func (o *observation) beginBatch(term Term) {
	if term != o.term {
		o.term, o.duty = term, o.observer.Duty(term)
	}
	o.setReplicated(true)
}

func (o *observation) setReplicated(replicated bool) {
	o.replicated, o.metrics.Counting = replicated, !replicated || o.duty.Counts
}

func (o *observation) logs(level slog.Level, call Position) bool {
	if o.replicated && (!o.duty.Logs || !call.After(o.duty.Logged)) {
		return false
	}
	return level >= o.observer.Level()
}

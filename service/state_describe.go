package service

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/run"
)

// describe visits the records that writeState writes, for the tools that print an image. A field added to a record is
// therefore printed with no change here.
func (r *replica) describe(visit func(kind, key string, record any)) error {
	state, err := r.record()
	if err != nil {
		return err
	}
	visit(control.PartState, "", struct {
		stateRecord
		SelfMessages run.Run
	}{state, r.selfMessages.Read(new(run.Cursor), math.MaxInt)})
	for _, name := range slices.Sorted(maps.Keys(r.streams.byName)) {
		visit(control.PartStream, strconv.QuoteToASCII(name), struct{ Last uint64 }{r.streams.last(name)})
	}
	for _, s := range r.sessions.ordered {
		visit(control.PartSession, fmt.Sprint(s.ID()), struct {
			sessionRecord
			batch.Silence
			originRecord
			Principal, Name, Address, CloseText string
			Replies                             run.Run
		}{s.record(), s.silence, originRecord{s.dismissed}, s.name.principal, s.name.name, s.address, s.reason.Text, s.outbox.Unacked()})
	}
	for _, t := range r.timers.inOrder() {
		visit(control.PartTimer, fmt.Sprintf("%d/%d", t.Key.Kind, t.Key.ID), t)
	}
	describeConfig(r.config.Save(), visit)
	return nil
}

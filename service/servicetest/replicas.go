package servicetest

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/service"
)

// replicas gives the instances their log, and compares them.
type replicas struct {
	// The twin and the bystander are nil with Options.NoTwin.
	original, twin, bystander *instance

	encoder  batch.Encoder
	position service.LogPosition
	// latest is the original's image at position, if there is a twin.
	latest savedImage
	// kept is where a restart begins, and since has each later entry.
	kept  savedImage
	since []record
}

// record is an entry, and what the original did with it.
type record struct {
	entry   control.Entry
	outputs []output
}

func startReplicas(factory func() service.ClusteredService, twin bool) (*replicas, error) {
	r := &replicas{original: newInstance("the original", factory, originalFiller)}
	r.original.observer.reports = true
	if twin {
		r.twin, r.bystander = newInstance("the twin", factory, twinFiller), newInstance("the bystander", factory, bystanderFiller)
	}
	for _, in := range r.all() {
		if err := in.start(savedImage{}); err != nil {
			return nil, err
		}
	}
	return r, nil
}

func (r *replicas) all() []*instance {
	if r.twin == nil {
		return []*instance{r.original}
	}
	return []*instance{r.original, r.bystander, r.twin}
}

func (r *replicas) apply(b *batch.Batch) error {
	logged := len(r.original.observer.lines)
	err := r.applyToAll(b)
	if _, differs := errors.AsType[*differenceError](err); differs && len(r.original.observer.lines) > logged {
		return fmt.Errorf("%w %s", err, causeLogging)
	}
	return err
}

func (r *replicas) applyToAll(b *batch.Batch) error {
	entry := control.Entry{Term: b.Term, Data: slices.Clone(r.encoder.Encode(b))}
	r.position++
	for _, in := range r.all() {
		if err := in.apply(r.position, entry); err != nil {
			return err
		}
	}
	r.since = append(r.since, record{entry, r.original.outputs})
	if r.twin == nil {
		return nil
	}
	if d := compareOutputs(r.original.outputs, r.bystander.outputs); d != nil {
		return d.explain("two instances with the same input did different things", r.original.name, r.bystander.name,
			causeNondeterminism+" Or else OnTakeSnapshot or OnQuery, which the bystander never runs, has changed the state.")
	}
	if d := compareOutputs(r.original.outputs, r.twin.outputs); d != nil {
		return d.explain("an instance loaded from a snapshot did something else", r.original.name, r.twin.name, causeSnapshot)
	}
	return r.reloadTwin()
}

// reloadTwin compares the images, and replaces the twin.
func (r *replicas) reloadTwin() (err error) {
	if r.latest, err = r.original.saveToCheck(); err != nil {
		return err
	}
	if err := r.expectImage(r.original, "the first", "the second", "two snapshots in a row differ",
		"OnTakeSnapshot changes the state, or writes in no fixed order, as a range over a map and gob do."); err != nil {
		return err
	}
	if err := r.expectImage(r.twin, r.original.name, r.twin.name, "the snapshots differ", causeSnapshot); err != nil {
		return err
	}
	if err := r.twin.start(r.latest); err != nil {
		return err
	}
	if err := r.expectImage(r.twin, "saved", "saved again", "the snapshot does not survive being loaded and saved",
		"OnStart does not restore all that OnTakeSnapshot writes, or that writes in no fixed order."); err != nil {
		return err
	}
	return compareGauges(r.original, r.twin)
}

// expectImage has an instance take a snapshot, which must equal the latest.
func (r *replicas) expectImage(in *instance, wantName, gotName, what, cause string) error {
	got, err := in.saveToCheck()
	if err != nil || bytes.Equal(got.bytes, r.latest.bytes) {
		return err
	}
	d, err := compareImages(r.latest, got)
	if err != nil {
		return err
	}
	return d.explain(what, wantName, gotName, cause)
}

func (r *replicas) snapshot() (written []byte, err error) {
	if r.kept, err = r.original.save(); err != nil {
		return nil, err
	}
	r.since = nil
	_, written, err = r.kept.sections()
	return written, err
}

func (r *replicas) restart() error {
	if err := r.original.start(r.kept); err != nil {
		return err
	}
	r.original.observer.reports = false
	defer func() { r.original.observer.reports = true }()
	const cause = causeNondeterminism + " Or else the snapshot lacks part of the state."
	for i, before := range r.since {
		position := r.kept.position + service.LogPosition(i+1)
		if err := r.original.apply(position, before.entry); err != nil {
			return err
		}
		if d := compareOutputs(before.outputs, r.original.outputs); d != nil {
			return d.explain(fmt.Sprintf("the replay of entry %d did something else", position), "before", "in the replay", cause)
		}
	}
	if r.twin == nil {
		return nil
	}
	return r.expectImage(r.original, "before", "after", "the replay has led to another state", cause)
}

func (r *replicas) query(q service.Query) (control.Answer, error) {
	answer, err := r.original.query(q)
	if err != nil || r.twin == nil {
		return answer, err
	}
	if err := r.expectImage(r.original, "before", "after", "OnQuery has changed the state", "Only one replica runs a query."); err != nil {
		return answer, err
	}
	if _, err := r.twin.query(q); err != nil {
		return answer, err
	}
	if d := compareOutputs(r.original.outputs, r.twin.outputs); d != nil {
		return answer, d.explain("an instance loaded from a snapshot gave another answer", r.original.name, r.twin.name, causeSnapshot)
	}
	return answer, nil
}

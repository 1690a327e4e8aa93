package archiver

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

const (
	memoryKey = "archive"
	// memoryInterval is how often the memory is stored, which takes a sync.
	memoryInterval = 10 * time.Second
)

// memory is what a member has seen in an archive. By it the member knows an emptied one from a new one, even after a restart.
type memory struct {
	Location    string               `json:"location"`
	Incarnation lockstep.Incarnation `json:"incarnation"`
	Nonce       string               `json:"nonce"`
	Base        lockstep.Position    `json:"base"`
	Segment     uint64               `json:"segment"`
}

func (w *segmentWriter) remember(force bool) error {
	h, before := w.history, w.memory
	w.memory = memory{Location: w.config.Archive.Location.Path, Incarnation: h.Incarnation, Nonce: h.Nonce, Base: h.Base.Position, Segment: h.End.Number}
	if w.memory == w.stored || (!force && before.Nonce == h.Nonce && time.Since(w.storedAt) < memoryInterval) {
		return nil
	}
	w.stored, w.storedAt = w.memory, time.Now()
	return w.config.Records.Put(memoryKey, w.memory)
}

// attach finds the end of the member's history, and begins that if it falls to this member. It may leave w.history nil.
func (w *segmentWriter) attach(ctx context.Context, state State, last bool) error {
	c := w.config
	bounded, cancel := context.WithTimeout(ctx, attachTime)
	defer cancel()
	h, err := c.Archive.History(bounded, state.History.Incarnation)
	if errors.Is(err, archive.ErrNoHistory) {
		h = nil
	} else if err != nil {
		return err
	} else if h.BadEnd != nil {
		return h.BadEnd
	}
	if err := w.checkMemory(bounded, h, state); err != nil {
		return err
	}
	if err := c.Archive.Admit(bounded, c.Identity.Cluster, state.History); err != nil {
		return err
	}
	if h == nil && !w.mayBegin(ctx, state, last) {
		return nil
	} else if h == nil {
		if h, err = w.begin(ctx, state); err != nil {
			return err
		}
	}
	if h.ClusterID != c.Identity.Incarnation {
		return fmt.Errorf("%w: %s has the cluster id %016x, and this member %016x", archive.ErrForeign, h, h.ClusterID, c.Identity.Incarnation)
	}
	if h.Nonce != w.memory.Nonce {
		w.health.logger.Info("the archive has this cluster's history", "history", fmt.Sprintf("%016x", h.Incarnation), "after_position", h.Start.Position)
	}
	w.history, w.proven, w.yieldingSince = h, false, time.Time{}
	return nil
}

// checkMemory takes nil if the archive lacks the member's history.
func (w *segmentWriter) checkMemory(ctx context.Context, h *archive.History, state State) (err error) {
	m := w.memory
	if m.Nonce == "" || (h != nil && m.Incarnation != state.History.Incarnation) {
		return nil
	}
	if h == nil && m.Incarnation != state.History.Incarnation {
		h, err = w.config.Archive.History(ctx, m.Incarnation)
		if err != nil && !errors.Is(err, archive.ErrNoHistory) {
			return err
		}
	}
	// Another copy of the history will do if it starts no later, as when the member wrote below a volume that was not yet mounted.
	if h == nil || h.Base.Position > m.Base || (h.Nonce == m.Nonce && h.End.Number < m.Segment) {
		return fmt.Errorf("segment %d of history %016x: %w", m.Segment, m.Incarnation, errEmptied)
	}
	return nil
}

// mayBegin gives a member whose log reaches further back the time to begin the history.
func (w *segmentWriter) mayBegin(ctx context.Context, state State, last bool) bool {
	first, _ := w.config.Log.Range()
	if !state.CaughtUp || (!state.Leads && !last && time.Since(w.waitingSince) < patience) {
		return false
	}
	return first == 1 || !w.yields(ctx, math.MaxInt64, last, func(theirs holdings) bool { return theirs.First < first })
}

// begin starts the history as far back as this member reaches. It returns another's, if that was first.
func (w *segmentWriter) begin(ctx context.Context, state State) (*archive.History, error) {
	c := w.config
	first, _ := c.Log.Range()
	origin := archive.Origin{
		History: state.History, Cluster: c.Identity.Cluster, ClusterID: c.Identity.Incarnation, Inherited: c.Identity.Inherited, Nonce: rand.Text(),
	}
	var base snapshot.Image
	if first > 1 {
		for _, image := range slices.Backward(c.Images.List()) {
			if base.Position == 0 && image.Position+1 >= first && image.Position <= state.Confirmed {
				base = image
			}
		}
		if base.Position == 0 {
			return nil, fmt.Errorf("the log starts at entry %d, and has no image to start from yet", first)
		}
		var err error
		if origin.Base, err = w.pointOf(base); err != nil {
			return nil, err
		}
	}
	bounded, cancel := withTimeFor(ctx, base.Bytes)
	defer cancel()
	if err := c.Archive.Begin(bounded, origin, w.source(base)); err != nil {
		return nil, err
	}
	w.writes = true
	return c.Archive.History(bounded, origin.Incarnation)
}

func (a *Archiver) pointOf(image snapshot.Image) (archive.Point, error) {
	file, err := a.config.Images.Open(image.Position)
	if err != nil {
		return archive.Point{}, err
	}
	defer file.Close()
	agent, err := datadir.LoadAgent(file)
	if err != nil {
		return archive.Point{}, fmt.Errorf("%s: %w", a.config.Images.Path(image.Position), err)
	}
	return archive.PointOf(agent.Progress), nil
}

func (a *Archiver) source(image snapshot.Image) archive.ImageSource {
	return archive.ImageSource{BackupImage: lockstep.BackupImage(image), Copy: func(to io.Writer) error { return a.config.Images.Copy(to, image) }}
}

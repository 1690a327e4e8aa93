package service

import (
	"errors"
	"fmt"
	"io"

	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/image"
)

// takeSnapshot writes an image at the applied position, and acks whether or not that worked.
func (a *ClusteredServiceAgent) takeSnapshot() error {
	a.wantsSnapshot = !a.allReleased()
	var err error
	switch {
	case a.applied() == 0:
		err = errors.New("nothing has been applied yet")
	case a.wantsSnapshot:
		err = control.ErrDeferred
	default:
		a.reportProgress(true)
		a.config.Link.Meter.Begin()
		// The events up to an image are never made again, so they must be durable before it is.
		err = a.config.Streams.Sync()
		if err == nil {
			err = a.config.Images.Save(a.applied(), a.writeImage)
		}
		a.config.Link.Meter.EndSnapshot(err)
	}
	a.proxy.ack(control.AckSnapshot, a.applied(), err)
	return err
}

// allReleased reports whether every applied entry is confirmed. An image is taken only then: an image of unconfirmed state
// could hold the work of a faulty build, and no replay would undo it.
func (a *ClusteredServiceAgent) allReleased() bool {
	return a.config.Link.Output.Released() >= a.applied()
}

// takeWantedSnapshot takes a deferred snapshot if it now can. At the latest, that is when the next snapshot action has
// drained the leader's pipeline.
func (a *ClusteredServiceAgent) takeWantedSnapshot() {
	if a.wantsSnapshot && a.allReleased() {
		_ = a.takeSnapshot() // the ack carries the error
	}
}

// writeImage turns a panic in OnTakeSnapshot into an error. That is safe because the hook changes nothing. Otherwise the
// panic would stop every replica, and stop it again at each restart.
func (a *ClusteredServiceAgent) writeImage(to io.Writer) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("OnTakeSnapshot: %w", a.panicError(value))
		}
	}()
	r := a.replica
	defer r.observation.setReplicated(r.observation.replicated)
	r.observation.setReplicated(false)
	r.position.Index = 0 // as on a replica that has loaded this image
	w := image.NewWriter(to, image.Header{Cluster: a.config.Cluster, Position: r.position.Entry, AppVersion: r.appVersion, Digest: uint64(r.digest)})
	w.Begin(image.Agent)
	if err := r.writeState(w); err != nil {
		return err
	}
	w.Begin(image.Service)
	if err := r.service.OnTakeSnapshot(struct{ io.Writer }{w}); err != nil {
		return fmt.Errorf("OnTakeSnapshot: %w", err)
	}
	return w.Close()
}

// start makes a new service, from the image at a position or, for 0, from nothing.
func (a *ClusteredServiceAgent) start(position LogPosition) error {
	a.replica = nil
	r := newReplica(a.config.Factory(), &a.config.Link.Pulse)
	if r.service == nil {
		return errors.New("the service factory returned nil")
	}
	a.replica, r.quarantine, r.observation = r, a.config.Quarantine, newObservation(a.config)
	defer func() { r.observation.starting = false }()
	if position == 0 {
		if err := r.service.OnStart(r, nil); err != nil {
			return fmt.Errorf("OnStart: %w", err)
		}
		return nil
	}
	from, err := a.config.Images.Open(position)
	if err != nil {
		return err
	}
	defer from.Close()
	err = a.loadImage(from, position)
	if err != nil && !errors.Is(err, ErrAppVersion) {
		return &ImageError{Position: position, Err: err}
	}
	return err
}

// ImageError is a failure to start the service from an image.
type ImageError struct {
	// Position is that of the image.
	Position LogPosition
	// Err is what went wrong.
	Err error
}

func (e *ImageError) Error() string {
	return fmt.Sprintf("loading the image at position %d: %v", e.Position, e.Err)
}

func (e *ImageError) Unwrap() error { return e.Err }

func (a *ClusteredServiceAgent) loadImage(from io.Reader, position LogPosition) error {
	in, err := image.NewReader(from)
	if err != nil {
		return err
	}
	if h := in.Header; h.Cluster != a.config.Cluster || h.Position != position {
		return fmt.Errorf("it is of cluster %q (incarnation %x) at position %d", h.Cluster.Name, h.Cluster.Incarnation, h.Position)
	}
	r := a.replica
	r.position, r.appVersion, r.digest = Position{Entry: position}, in.Header.AppVersion, digest(in.Header.Digest)
	if err := a.checkVersion(r.appVersion); err != nil {
		return err
	}
	if err := in.Begin(image.Agent); err != nil {
		return err
	}
	if err := r.readState(in); err != nil {
		return err
	}
	if err := r.checkState(); err != nil {
		return err
	}
	if err := in.Begin(image.Service); err != nil {
		return err
	}
	if err := r.service.OnStart(r, &Snapshot{Reader: struct{ io.Reader }{in}, AppVersion: r.appVersion}); err != nil {
		return fmt.Errorf("OnStart: %w", err)
	}
	return in.Finish()
}

package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

const (
	// evidenceDir keeps a node that has diverged from starting again.
	evidenceDir   = "diverged"
	evidenceImage = "state.image"
	evidenceFile  = "finding.json"
)

// ErrDiverged matches the error of a node that has stopped, or refuses to start, because a majority of the
// replicas agrees against it. The error is a *Divergence.
var ErrDiverged = confirm.ErrDiverged

// Divergence says that the output, or an Image, was alike up to position After, and differs from that of the
// Majority by position By. If it showed in a Replay, before the node had caught up, it also matches ErrReplayDiffers.
type Divergence = confirm.Divergence

func (d *directory) saveEvidence(name string, write func(io.Writer) error) {
	err := disk.MakeDir(d.env.FS, d.path(evidenceDir))
	if err == nil {
		err = disk.Replace(d.snapshotFS(), d.env.FS.PathJoin(d.path(evidenceDir), name), write)
	}
	if err != nil {
		d.config.Logger.Warn("cannot keep the evidence of a divergence", "file", name, "error", err)
	}
}

func (d *directory) keepImage(write func(io.Writer) error) { d.saveEvidence(evidenceImage, write) }

// noteDivergence passes on any other error unchanged.
func (d *directory) noteDivergence(err error) error {
	finding, ok := errors.AsType[*Divergence](err)
	if !ok {
		return err
	}
	if finding.Replay {
		return fmt.Errorf("%w\nnext step: start the build that ran before; %s is as fit for it as it was. "+
			"To find the cause, replay that directory with this build", err, d.config.Dir)
	}
	d.saveEvidence(evidenceFile, func(w io.Writer) error { return json.NewEncoder(w).Encode(finding) })
	return d.explainDivergence(err)
}

func (d *directory) checkNotDiverged() error {
	if _, err := d.env.FS.Stat(d.path(evidenceDir)); err != nil {
		return nil //nolint:nilerr // there is no evidence; any other trouble shows in the next file
	}
	finding := new(Divergence)
	file, err := d.env.FS.Open(d.env.FS.PathJoin(d.path(evidenceDir), evidenceFile))
	if err != nil || errors.Join(json.NewDecoder(file).Decode(finding), file.Close()) != nil {
		return d.explainDivergence(ErrDiverged)
	}
	return d.explainDivergence(finding)
}

func (d *directory) explainDivergence(err error) error {
	return fmt.Errorf("%w\nnext step: its state is kept in %s; find the cause by a replay of this directory. Once that is fixed, %s",
		err, d.path(evidenceDir), d.config.replaceStep())
}

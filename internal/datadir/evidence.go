package datadir

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

// The files in evidenceDir.
const (
	evidenceImage   = "state.image"
	evidenceFinding = "finding.json"
)

// Evidence is what a member keeps once it has diverged: the finding, and an image of its state.
type Evidence struct {
	Layout Layout
	Member lockstep.MemberID
	// Logger is told if the finding cannot be saved. Only SaveFinding needs it.
	Logger *slog.Logger
}

// SaveImage keeps the service's state.
func (e Evidence) SaveImage(write func(io.Writer) error) error { return e.save(evidenceImage, write) }

// SaveFinding keeps the divergence, if that is what has stopped the node, and adds the next step to the error. It
// passes on any other error unchanged. A difference in a replay is the build's fault, and leaves no evidence.
func (e Evidence) SaveFinding(err error) error {
	finding, ok := errors.AsType[*lockstep.Divergence](err)
	if !ok {
		return err
	}
	if finding.Replay {
		return fmt.Errorf("%w\nnext step: start the build that ran before; %s is as fit for it as it was. "+
			"To find the cause, replay that directory with this build", err, e.Layout.Root)
	}
	if err := e.save(evidenceFinding, func(w io.Writer) error { return json.NewEncoder(w).Encode(finding) }); err != nil {
		e.Logger.Warn("cannot keep the evidence of a divergence", "file", evidenceFinding, "error", err)
	}
	return e.explain(err)
}

// Check returns an error if the directory holds any evidence.
func (e Evidence) Check() error {
	if !e.Layout.exists(evidenceDir) {
		return nil
	}
	finding := new(lockstep.Divergence)
	file, err := e.Layout.FS.Open(e.path(evidenceFinding))
	if err != nil || errors.Join(json.NewDecoder(file).Decode(finding), file.Close()) != nil {
		return e.explain(lockstep.ErrDiverged)
	}
	return e.explain(finding)
}

func (e Evidence) path(name string) string {
	return e.Layout.FS.PathJoin(e.Layout.Path(evidenceDir), name)
}

func (e Evidence) save(name string, write func(io.Writer) error) error {
	if err := disk.MakeDir(e.Layout.FS, e.Layout.Path(evidenceDir)); err != nil {
		return err
	}
	return disk.Replace(e.Layout.FS, e.path(name), write)
}

func (e Evidence) explain(err error) error {
	return fmt.Errorf("%w\nnext step: its state is kept in %s; find the cause by a replay of this directory. Once that is fixed, %s",
		err, e.Layout.Path(evidenceDir), ReplaceStep(e.Member))
}

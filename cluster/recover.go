package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/lockstep-rsm/lockstep/cluster/datadir"
	"github.com/lockstep-rsm/lockstep/internal/backup"
)

// Recover is Restore from the data directory of a stopped member or standby, or from a copy of that, for a cluster
// that has lost its majority for good. Nothing in the directory is changed.
//
// It keeps every entry there, also those that the member did not know to be committed: the lost members may have
// acknowledged them. If the log is damaged, it refuses unless options.To is before the damage.
func Recover(ctx context.Context, dir string, options RestoreOptions) (_ RestoreReport, err error) {
	r := newRestorer(ctx, dir, options)
	view, err := datadir.Open(r.env.FS, dir)
	if err != nil {
		return RestoreReport{}, err
	}
	defer func() { err = errors.Join(err, view.Close()) }()
	survivor := &directory{config: Config{Dir: dir, ID: view.Identity.Member}, env: r.env}
	source, err := view.Salvage()
	if err = cmp.Or(survivor.checkRestored(), survivor.checkNotDiverged(), err); err != nil {
		return RestoreReport{}, err
	}
	if view.Lost != nil && options.To == 0 {
		return RestoreReport{}, fmt.Errorf("%w; what is left can be recovered up to position %d, if that is asked for", view.Lost, source.Last)
	}
	for _, fault := range append(view.Mendable, view.Lost) {
		if fault != nil {
			r.report.Warnings = append(r.report.Warnings, fault.Error())
		}
	}
	r.open = func() (io.ReadCloser, error) { return pipeBackup(source), nil }
	return r.run(ctx)
}

// backupPipe is a backup that is made as it is read.
type backupPipe struct {
	*io.PipeReader
	written chan struct{}
}

func pipeBackup(source backup.Source) backupPipe {
	from, to := io.Pipe()
	p := backupPipe{from, make(chan struct{})}
	go func() {
		defer close(p.written)
		to.CloseWithError(backup.Write(to, source))
	}()
	return p
}

// Close returns once the source is no longer in use.
func (p backupPipe) Close() error {
	err := p.PipeReader.Close()
	<-p.written
	return err
}

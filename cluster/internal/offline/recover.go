package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
)

// Recover is Restore from the data directory of a stopped member, which it does not change.
func Recover(ctx context.Context, files vfs.FS, dir string, options RestoreOptions) (_ RestoreReport, err error) {
	r := &restorer{options: options, files: files, path: dir}
	view, err := datadir.OpenView(files, dir)
	if err != nil {
		return RestoreReport{}, err
	}
	defer func() { err = errors.Join(err, view.Close()) }()
	layout := datadir.Layout{FS: files, Root: dir}
	evidence := datadir.Evidence{Layout: layout, Member: view.Identity.Member}
	source, err := view.Salvage()
	if err := cmp.Or(datadir.CheckNotRestoring(layout), evidence.Check(), err); err != nil {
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

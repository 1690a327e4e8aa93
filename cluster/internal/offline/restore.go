package offline

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/archive"
	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
)

// RestoreOptions are for Restore and Recover.
type RestoreOptions struct {
	// Nodes is one founder of the new cluster, or all of them. The caller has checked that.
	Nodes    []datadir.Options
	ID       lockstep.Incarnation
	To       lockstep.Position
	Until    time.Time
	Confirm  func(RestoreReport) error
	Progress func(step string, done, total int64)
	// EventAge and EventBytes bound the events that are taken from an archive. With 0 bytes, the disks decide.
	EventAge   time.Duration
	EventBytes int64
}

// RestoreReport says what a new cluster has of the old.
type RestoreReport struct {
	Source             client.BackupInfo
	Position           lockstep.Position
	Time               time.Time
	Uncertain, Dropped uint64
	Suspended          bool
	Warnings           []string
	Cluster            string
	Members            []lockstep.MemberID
	ID                 lockstep.Incarnation
}

// Restore makes the data directories of a new cluster from a backup or an archive.
func Restore(ctx context.Context, files vfs.FS, path string, options RestoreOptions) (RestoreReport, error) {
	r := &restorer{options: options, files: files, path: path}
	if archive.Exists(files, path) {
		return r.fromArchive(ctx)
	}
	r.open = r.openFile
	return r.run(ctx)
}

// VerifyBackup reads all of a backup, and reports what Restore would keep.
func VerifyBackup(ctx context.Context, files vfs.FS, path string, progress func(step string, done, total int64)) (RestoreReport, error) {
	r := &restorer{options: RestoreOptions{Progress: progress}, files: files, path: path}
	r.open = r.openFile
	err := r.read(ctx, "Checking", r.survey)
	return r.report, err
}

// restorer reads its source once to make a plan, and again for each directory.
type restorer struct {
	options RestoreOptions
	files   vfs.FS
	path    string
	// open gives the same backup each time, whose size is bytes if that is known.
	open  func() (io.ReadCloser, error)
	bytes int64
	// events, unless nil, stands in for the backup's streams.
	events *archivedEvents

	report RestoreReport
	plan   restorePlan
}

func (r *restorer) openFile() (io.ReadCloser, error) {
	info, err := r.files.Stat(r.path)
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("it is neither a file nor an archive; a node's directory is for \"lockstep recover\"")
	}
	r.bytes = info.Size()
	return r.files.Open(r.path)
}

func (r *restorer) run(ctx context.Context) (RestoreReport, error) {
	for _, node := range r.options.Nodes {
		if err := r.checkTarget(node.Layout); err != nil {
			return RestoreReport{}, err
		}
	}
	if err := r.read(ctx, "Checking", r.survey); err != nil {
		return RestoreReport{}, err
	}
	first := r.options.Nodes[0]
	r.report.Cluster, r.report.Members = cmp.Or(first.Cluster, r.report.Source.Cluster), first.Founders()
	err := r.identify()
	if err == nil && r.options.Confirm != nil {
		err = r.options.Confirm(r.report)
	}
	if err == nil {
		err = r.write(ctx)
	}
	return r.report, err
}

func (r *restorer) checkTarget(target datadir.Layout) error {
	if inside, err := isWithin(r.files, target.Root, r.path); err != nil || inside {
		return cmp.Or(err, fmt.Errorf("the new directory %s is in the source, which is never changed; move the source, or give the config another dir", target.Root))
	}
	return datadir.CheckRestorable(target)
}

// identify makes the new cluster id. Its high half is drawn, so that two restores refuse each other.
// Its low half follows from that and from all that they must have in common, so that a mistake shows at once.
func (r *restorer) identify() error {
	report, drawn := &r.report, r.options.ID>>32
	for drawn == 0 && r.options.ID == 0 {
		var random [4]byte
		rand.Read(random[:])
		drawn = lockstep.Incarnation(binary.LittleEndian.Uint32(random[:]))
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s %d %v %s", drawn, report.Source.Checksum, report.Position, report.Members, report.Cluster))
	report.ID = drawn<<32 | lockstep.Incarnation(binary.LittleEndian.Uint32(sum[:]))
	switch {
	case r.options.ID != 0 && r.options.ID != report.ID:
		return fmt.Errorf("the id %016x is mistyped, or of a restore with another source, last position, name or members: this one has the "+
			"source %.16s up to position %d, for members %v of %q", r.options.ID, report.Source.Checksum, report.Position, report.Members, report.Cluster)
	case report.ID == report.Source.Incarnation:
		return fmt.Errorf("the id %016x is the old cluster's own", report.ID)
	}
	return nil
}

// read is one pass over the source.
func (r *restorer) read(ctx context.Context, step string, use func(*backup.Reader) error) error {
	file, err := r.open()
	if err != nil {
		return fmt.Errorf("%s: %w", r.path, err)
	}
	defer file.Close()
	var done int64
	in, err := backup.NewReader(readerFunc(func(p []byte) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		n, err := file.Read(p)
		done += int64(n)
		if r.options.Progress != nil {
			r.options.Progress(step, done, r.bytes)
		}
		return n, err
	}))
	if err == nil {
		err = use(in)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", r.path, err)
	}
	r.bytes = done
	return nil
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

package cluster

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

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// ErrBackupDamaged matches the error for a backup whose bytes are not those that were written.
var ErrBackupDamaged = backup.ErrDamaged

// RestoreID names one restore or recovery. It has a text form.
type RestoreID = ids.Incarnation

// RestoreOptions are for Restore and Recover. Only Nodes is required.
type RestoreOptions struct {
	// Nodes has the config of one member of the new cluster, or those of all. Their directories must hold no
	// data. The members, their addresses and the cluster's name need not be the old ones.
	Nodes []Config
	// ID is for making the directories one at a time: 0 for the first, and then the ID in its report. It is
	// refused unless the source, the last position, the name and the members are the same.
	ID RestoreID
	// To is the last entry to keep. With 0 it is the last that there is.
	To client.Position
	// Until, unless zero, drops the first entry that would take cluster time past it, and all that follow.
	Until time.Time
	// Confirm, if set, is asked before anything is written. Nothing is if it returns an error.
	Confirm func(RestoreReport) error
	// Progress, if set, is told how many of the source's bytes a step has read. The total is 0 until it is known.
	Progress func(step string, done, total int64)
}

// RestoreReport says what a new cluster has of the old. Whatever that did after Position is not in it.
type RestoreReport struct {
	Source client.BackupInfo `json:"source"`
	// Position is the last entry kept, and Time is cluster time after it.
	Position client.Position `json:"position"`
	Time     time.Time       `json:"time,omitzero"`
	// Uncertain is the messages that are kept in entries after Source.Committed. Their senders may or may not
	// have been told that they were applied. Dropped is those in the entries that To or Until leave out.
	Uncertain uint64 `json:"uncertain_messages"`
	Dropped   uint64 `json:"dropped_messages"`
	// Suspended says that the new cluster starts so, until client.Resume.
	Suspended bool     `json:"suspended"`
	Warnings  []string `json:"warnings,omitempty"`

	// These are the new cluster's.
	Cluster string     `json:"cluster,omitempty"`
	Members []MemberID `json:"members,omitempty"`
	ID      RestoreID  `json:"id,omitzero"`
}

// Restore makes the data directories of a new cluster from a backup. Its nodes replay the backup's entries
// when they start, and go on from the next position, as a new incarnation: no member of the old cluster can join
// it, and the old one's clients get client.ErrOtherIncarnation.
//
// A directory that was left unfinished does not start, and the same call makes it again.
func Restore(ctx context.Context, path string, options RestoreOptions) (RestoreReport, error) {
	r := newRestorer(ctx, path, options)
	r.open = r.openFile
	return r.run(ctx)
}

// VerifyBackup checks all of a backup, and that this build can read it. It reports what a Restore would keep.
func VerifyBackup(ctx context.Context, path string, progress func(step string, done, total int64)) (RestoreReport, error) {
	r := newRestorer(ctx, path, RestoreOptions{Progress: progress})
	r.open = r.openFile
	err := r.read(ctx, "Checking", r.survey)
	return r.report, err
}

// restorer reads its source once to make a plan, and again for each directory.
type restorer struct {
	options RestoreOptions
	env     environment.Environment
	path    string
	// open gives the same backup each time, whose size is bytes if that is known.
	open  func() (io.ReadCloser, error)
	bytes int64

	report RestoreReport
	plan   restorePlan
}

func newRestorer(ctx context.Context, path string, options RestoreOptions) *restorer {
	return &restorer{options: options, env: environment.From(ctx), path: path}
}

func (r *restorer) openFile() (io.ReadCloser, error) {
	info, err := r.env.FS.Stat(r.path)
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() {
		return nil, errors.New("it is not a file; a node's directory is for \"lockstep recover\"")
	}
	r.bytes = info.Size()
	return r.env.FS.Open(r.path)
}

func (r *restorer) run(ctx context.Context) (RestoreReport, error) {
	configs, err := checkFounders(r.options.Nodes)
	if err != nil {
		return RestoreReport{}, err
	}
	var targets []*directory
	for _, config := range configs {
		d := &directory{config: config, env: r.env}
		if err := d.checkTarget(r.path); err != nil {
			return RestoreReport{}, err
		}
		targets = append(targets, d)
	}
	if err := r.read(ctx, "Checking", r.survey); err != nil {
		return RestoreReport{}, err
	}
	r.report.Cluster, r.report.Members = cmp.Or(configs[0].Cluster, r.report.Source.Cluster), configs[0].memberIDs()
	if err = r.identify(); err == nil && r.options.Confirm != nil {
		err = r.options.Confirm(r.report)
	}
	if err == nil {
		err = r.write(ctx, targets)
	}
	return r.report, err
}

// identify makes the directories' incarnation. Its high half is drawn, so that two restores refuse each other.
// Its low half follows from that and from all that they must have in common, so that a slip shows at once.
func (r *restorer) identify() error {
	report, drawn := &r.report, r.options.ID>>32
	for drawn == 0 && r.options.ID == 0 {
		var random [4]byte
		rand.Read(random[:])
		drawn = RestoreID(binary.LittleEndian.Uint32(random[:]))
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %s %d %v %s", drawn, report.Source.Checksum, report.Position, report.Members, report.Cluster))
	report.ID = drawn<<32 | RestoreID(binary.LittleEndian.Uint32(sum[:]))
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
		if done += int64(n); r.options.Progress != nil {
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

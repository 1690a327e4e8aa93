package cluster

import (
	"context"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/offline"
	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

// ErrBackupDamaged matches the error for a backup whose bytes are not those that were written.
var ErrBackupDamaged = backup.ErrDamaged

// RestoreID names one restore or recovery. It is the cluster id of the new cluster, and has a text form. See [lockstep.Incarnation].
type RestoreID = lockstep.Incarnation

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
	// Source describes the backup, or the data directory as if it were one.
	Source client.BackupInfo `json:"source"`
	// Position is the last entry kept, and Time is cluster time after it.
	Position client.Position `json:"position"`
	Time     time.Time       `json:"time,omitzero"`
	// Uncertain is the messages that are kept in entries after Source.Committed. Their senders may or may not
	// have been told that they were applied. Dropped is those in the entries that To or Until leave out.
	Uncertain uint64 `json:"uncertain_messages"`
	Dropped   uint64 `json:"dropped_messages"`
	// Suspended says that the new cluster starts so, until client.Resume.
	Suspended bool `json:"suspended"`
	// Warnings are for the operator to read.
	Warnings []string `json:"warnings,omitempty"`

	// Cluster, Members and ID are the new cluster's name, founders and cluster id.
	Cluster string     `json:"cluster,omitempty"`
	Members []MemberID `json:"members,omitempty"`
	ID      RestoreID  `json:"id,omitzero"`
}

// Restore makes the data directories of a new cluster from a backup or an archive. Its nodes replay the entries
// when they start, and go on from the next position, as a new incarnation: no member of the old cluster can join
// it, and the old one's clients get client.ErrOtherIncarnation.
//
// From an archive it takes the newest image before the end, the entries after that, and as many of the earlier events as the
// nodes' Streams settings keep. The cluster's name must then be the archive's, unless the path names a history.
//
// A directory that was left unfinished does not start, and the same call makes it again.
func Restore(ctx context.Context, path string, options RestoreOptions) (RestoreReport, error) {
	o, err := options.forOffline(ctx)
	if err != nil {
		return RestoreReport{}, err
	}
	report, err := offline.Restore(ctx, environment.From(ctx).FS, path, o)
	return RestoreReport(report), err
}

// Recover is Restore from the data directory of a stopped member or standby, or from a copy of that, for a cluster
// that has lost its majority for good. Nothing in the directory is changed.
//
// It keeps every entry there, also those that the member did not know to be committed: the lost members may have
// acknowledged them. If the log is damaged, it refuses unless options.To is before the damage.
func Recover(ctx context.Context, dir string, options RestoreOptions) (RestoreReport, error) {
	o, err := options.forOffline(ctx)
	if err != nil {
		return RestoreReport{}, err
	}
	report, err := offline.Recover(ctx, environment.From(ctx).FS, dir, o)
	return RestoreReport(report), err
}

// VerifyBackup checks all of a backup, and that this build can read it. It reports what a Restore would keep.
func VerifyBackup(ctx context.Context, path string, progress func(step string, done, total int64)) (RestoreReport, error) {
	report, err := offline.VerifyBackup(ctx, environment.From(ctx).FS, path, progress)
	return RestoreReport(report), err
}

func (o RestoreOptions) forOffline(ctx context.Context) (offline.RestoreOptions, error) {
	nodes, err := founderOptions(ctx, o.Nodes)
	options := offline.RestoreOptions{Nodes: nodes, ID: o.ID, To: o.To, Until: o.Until, Progress: o.Progress}
	for _, node := range o.Nodes {
		streams := node.Streams.withDefaults()
		options.EventAge, options.EventBytes = max(options.EventAge, streams.MaxAge), max(options.EventBytes, streams.MaxBytes)
	}
	if o.Confirm != nil {
		options.Confirm = func(report offline.RestoreReport) error { return o.Confirm(RestoreReport(report)) }
	}
	return options, err
}

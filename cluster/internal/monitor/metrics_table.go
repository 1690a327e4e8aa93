package monitor

import (
	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/measure"
)

type vitals = *measure.Vitals

const readyName = "ready"

// figures are counters if their names end in _total, and otherwise gauges. A negative value is left out.
// A test holds docs/metrics.md to these tables.
var figures = []struct {
	name, help string
	value      func(vitals) float64
}{
	{readyName, "1 if the node is caught up with a leader, or is one", func(v vitals) float64 { return one(v.Ready) }},
	{"is_leader", "1 if the node leads", func(v vitals) float64 { return one(v.Role == lockstep.Leader) }},
	{"has_leader", "1 if the node knows a leader", func(v vitals) float64 { return one(v.Leader != 0) }},
	{"sick", "1 while the status names a problem: a service that is behind, a hung or full disk, a lead just lost to a slow link, or damaged files", func(v vitals) float64 { return one(v.Problem != "") }},
	{"suspended", "1 if the cluster is suspended", func(v vitals) float64 { return one(v.Suspended) }},
	{"in_doubt", "1 while the node may have lost its last writes, and has not caught up with a leader", func(v vitals) float64 { return one(v.InDoubt) }},
	{"clock_skew_seconds", "How far the node's wall clock is from cluster time, either way", func(v vitals) float64 { return v.ClockSkew.Abs().Seconds() }},
	{"term", "Raft's term", func(v vitals) float64 { return float64(v.Term) }},
	{"elections_total", "Terms in which the node has seen a leader", func(v vitals) float64 { return float64(v.Elections) }},
	{"members", "Members, whether or not they vote", func(v vitals) float64 { return float64(v.Members) }},
	{"voters", "Members that vote", func(v vitals) float64 { return float64(v.Voters) }},

	{"commit_position", "The last entry that the node knows to be committed", func(v vitals) float64 { return float64(v.CommitPosition) }},
	{"applied_position", "The last entry that the service has applied", func(v vitals) float64 { return float64(v.AppliedPosition) }},
	{"confirmed_position", "The last entry whose output a majority has confirmed", func(v vitals) float64 { return float64(v.ConfirmedPosition) }},
	{"first_position", "The oldest entry in the log", func(v vitals) float64 { return float64(v.FirstPosition) }},
	{"lag_seconds", "How far the service is behind the cluster", func(v vitals) float64 { return v.Lag.Seconds() }},
	{"lag_bytes", "Committed entries in the node's log that the service has yet to apply", func(v vitals) float64 { return float64(v.LagBytes) }},
	{"messages_total", "Clients' messages that the service has applied, in a replay too", func(v vitals) float64 { return float64(v.Messages) }},

	{"sessions", "Sessions, with closed ones that are not yet forgotten", func(v vitals) float64 { return float64(v.Sessions) }},
	{"outbox_bytes", "Unacked replies in all outboxes", func(v vitals) float64 { return float64(v.OutboxBytes) }},
	{"timers", "Pending timers", func(v vitals) float64 { return float64(v.Timers) }},
	{"connections", "Connections of sessions and operators to the node", func(v vitals) float64 { return float64(v.Connections) }},
	{"readers", "Connections to the node for streams and queries", func(v vitals) float64 { return float64(v.Readers) }},
	{"stream_holes", "Streams of which the node has yet to fetch some events", func(v vitals) float64 { return float64(v.StreamHoles) }},

	{"snapshot_position", "The position of the newest image, or 0", func(v vitals) float64 { return float64(v.ImagePosition) }},
	{"snapshot_bytes", "The size of the newest image", func(v vitals) float64 { return float64(v.ImageBytes) }},
	{"snapshot_failures_total", "Images that the node has failed to write", func(v vitals) float64 { return float64(v.SnapshotFailures) }},
	{"log_bytes", "Entries in the log", func(v vitals) float64 { return float64(v.LogBytes) }},
	{"replay_bytes", "Entries after the newest image, which a restart replays", func(v vitals) float64 { return float64(v.SinceImageBytes) }},
	{"disk_free_bytes", "Free space on the fullest of the node's disks", func(v vitals) float64 { return float64(v.FreeBytes) }},
	{"disk_min_free_bytes", "The setting min_free_bytes", func(v vitals) float64 { return float64(v.MinFreeBytes) }},
	{"disk_low", "1 while the node is low on space, and so takes no messages as leader", func(v vitals) float64 { return one(v.LowOnSpace) }},
	{"archive_down", "1 while the archive is down, refused or over 30 s behind, so that the node trims nothing; only with an archive", ofArchive(func(a archived) float64 { return one(a.Problem != "") })},
	{"archive_lag_seconds", "How long the oldest confirmed entry that is not archived has waited; only with an archive", ofArchive(func(a archived) float64 { return a.Lag.Seconds() })},
	{"archive_position", "The last entry that the node has seen in the archive; only with one", ofArchive(func(a archived) float64 { return float64(a.Position) })},
	{"certificate_expiry_timestamp_seconds", "When the node's certificate expires; only with TLS", func(v vitals) float64 { return float64(v.CertificateExpires.Unix()) }},
}

var timings = []struct {
	name, help string
	times      func(vitals) measure.Times
}{
	{"commit_seconds", "From a batch's proposal to its commit; only on the leader", func(v vitals) measure.Times { return v.Commits }},
	{"fsync_seconds", "One write to the log, until it is durable", func(v vitals) measure.Times { return v.Fsyncs }},
	{"hook_seconds", "All the hooks of one entry together", func(v vitals) measure.Times { return v.Hooks }},
	{"query_seconds", "One call of OnQuery", func(v vitals) measure.Times { return v.Queries }},
	{"snapshot_seconds", "The service's pause to write an image", func(v vitals) measure.Times { return v.Snapshots }},
}

type archived = *lockstep.ArchiveStatus

func ofArchive(value func(archived) float64) func(vitals) float64 {
	return func(v vitals) float64 {
		if v.Archive == nil {
			return -1
		}
		return value(v.Archive)
	}
}

func one(is bool) float64 {
	if is {
		return 1
	}
	return 0
}

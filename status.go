package lockstep

import "time"

// Role is what a member does in the present term.
type Role string

// The roles.
const (
	// Leader orders messages into the log, and serves the sessions.
	Leader Role = "leader"
	// Follower is a voter that does not lead.
	Follower Role = "follower"
	// NonVoter follows the log, and does not count towards a majority.
	NonVoter Role = "non-voter"
	// Unreachable is what a client reports of a member that has not answered it.
	Unreachable Role = "unreachable"
)

// MemberStatus is what a node says of itself.
type MemberStatus struct {
	// ID is its member id.
	ID MemberID `json:"id"`
	// Role is what it does in the present term.
	Role Role `json:"role"`
	// Address is where it listens for clients.
	Address string `json:"address"`
	// Term is the latest that it knows of.
	Term Term `json:"term"`
	// Leader is the member that it takes for the leader of that term, or 0.
	Leader MemberID `json:"leader,omitempty"`
	// Standings has every member that it knows of, and those that are invited.
	Standings map[MemberID]Standing `json:"standings,omitempty"`
	// CommitPosition is the last entry that the node knows to be committed.
	CommitPosition Position `json:"commit_position"`
	// AppliedPosition is the last entry that its service has been given.
	AppliedPosition Position `json:"applied_position"`
	// ConfirmedPosition is the last entry whose output may leave the node, since a majority has computed the same.
	ConfirmedPosition Position `json:"confirmed_position"`
	// FirstPosition is the oldest entry still in its log.
	FirstPosition Position `json:"first_position"`
	// ImagePosition and ImageDigest, a SHA-256 in hex, describe its newest image.
	ImagePosition Position `json:"image_position"`
	ImageDigest   string   `json:"image_digest"`
	// History has the incarnation that cursors and sessions carry, and where a restore began it.
	History History `json:"history,omitzero"`
	// AppVersion is the application version at the applied position.
	AppVersion uint32 `json:"app_version"`
	// AppVersions are those that its build supports.
	AppVersions AppVersions `json:"app_versions"`
	// StreamHoles counts the streams of which it has yet to fetch some events from the other members.
	StreamHoles int `json:"stream_holes"`
	// Ready says that the node follows or is a leader, and that its service is caught up: it came within a second of
	// all that the cluster had committed, and has not fallen five behind since. A node whose log or streams hang is not
	// ready, and neither is a leader that takes no messages for lack of disk space.
	Ready bool `json:"ready"`
	// Problem says what is wrong with its service or its disks, if anything is. It is worded to follow "member N".
	Problem string `json:"problem,omitempty"`
	// SnapshotFailed says that its latest attempt to take a snapshot has failed.
	SnapshotFailed bool `json:"snapshot_failed,omitempty"`
	// Archive is nil unless the member's config names one.
	Archive *ArchiveStatus `json:"archive,omitempty"`
	// Suspended says that the cluster takes no messages for now.
	Suspended bool `json:"suspended"`
	// SuspendedFor says why, unless an operator asked for it.
	SuspendedFor string `json:"suspended_for,omitempty"`
	// InDoubt says that the node may have lost its last writes, and has not caught up with a leader since.
	InDoubt bool `json:"in_doubt,omitempty"`
	// ClockSkew is how far its wall clock is ahead of cluster time. In JSON it is nanoseconds.
	ClockSkew time.Duration `json:"clock_skew"`
	// Waiting says whom the node waits for and why, if it cannot be sure that going on is safe.
	Waiting string `json:"waiting,omitempty"`
	// Quarantine lists the calls of hooks that it has been told to skip.
	Quarantine []Poison `json:"quarantine,omitempty"`
}

// SiteStatus is what a node knows of another site.
type SiteStatus struct {
	// Name is the site's name.
	Name string `json:"name"`
	// View is the latest that the site has given. It has no members until the site has been heard from.
	View View `json:"view"`
	// Heard is when that was, by the node's clock.
	Heard time.Time `json:"heard,omitzero"`
	// Error is why the latest attempt to reach the site failed, if it did.
	Error string `json:"error,omitempty"`
}

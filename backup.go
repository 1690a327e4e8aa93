package lockstep

import "time"

// BackupInfo describes a backup that has been read to its end.
type BackupInfo struct {
	// Manifest is what the backup says of itself.
	Manifest
	// Bytes is the size of the file.
	Bytes int64 `json:"bytes"`
	// Checksum is the SHA-256 at its end, in hex.
	Checksum string `json:"checksum"`
	// Streams counts the streams in it, and Events their events.
	Streams int    `json:"streams"`
	Events  uint64 `json:"events"`
}

// Manifest is the start of a backup, and says what follows. It names no path, so that copies of one directory give the same backup.
type Manifest struct {
	// Cluster is the cluster's name.
	Cluster string `json:"cluster"`
	// Incarnation holds, despite its name, the cluster id of the directory and of its images.
	Incarnation Incarnation `json:"incarnation"`
	// Member is the one that the backup was taken of, and Term is the term that it was in.
	Member MemberID `json:"member"`
	Term   Term     `json:"term"`
	// Voters counts the cluster's voters, for a replay that weighs their reports.
	Voters int `json:"voters"`
	// From is the position of the first image, or 0. The backup has the entries after it.
	From Position `json:"from"`
	// Last is the last entry in the backup.
	Last Position `json:"last"`
	// Committed is the last entry that is known to be committed.
	Committed Position `json:"committed"`
	// Inherited is set if a restore made the directory. It is the last entry that the old cluster is sure to have had too.
	Inherited Position `json:"inherited,omitempty"`
	// Images is oldest first.
	Images []BackupImage `json:"images"`
	// Published is the last entry whose events are in the streams.
	Published Position `json:"published"`
	// Quarantine lists the calls of hooks that the member had been told to skip.
	Quarantine []Poison `json:"quarantine,omitempty"`
	// Taken is when the backup was taken. It is zero if the source is a stopped node's directory.
	Taken time.Time `json:"taken,omitzero"`
}

// BackupImage is one of the images in a backup.
type BackupImage struct {
	// Position is the last entry that the image reflects.
	Position Position `json:"position"`
	// Bytes is its size.
	Bytes int64 `json:"bytes"`
	// Digest is its SHA-256, in hex.
	Digest string `json:"digest"`
}

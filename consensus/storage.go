package consensus

import (
	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/engine"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/log"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// Storage is a node's files as a core.Storage.
type Storage struct {
	Log     *log.Log
	Images  *snapshot.Store
	Members *members.Members
}

// StartingPoint is the position of the image from which the log can be replayed, or 0 for its very start.
func (s Storage) StartingPoint() (lockstep.Position, error) {
	first, last := s.Log.Range()
	start, found, err := s.Images.StartingPoint(first)
	switch {
	case err != nil:
		return 0, err
	case !found:
		return 0, disk.Damagedf("the log starts at entry %d, and no sound image reaches that far: it takes %s, or a later one", first, s.Images.Path(first-1))
	case start > last:
		return 0, disk.Damagedf("the log ends at entry %d, before the image %s; it has lost committed entries", last, s.Images.Path(start))
	}
	return start, nil
}

// CommitPosition implements core.Storage.
func (s Storage) CommitPosition() lockstep.Position { return s.Log.CommitPosition() }

// LogBytes implements core.Storage.
func (s Storage) LogBytes(after, through lockstep.Position) int64 { return s.Log.Bytes(after, through) }

// LastProposal implements core.Storage.
func (s Storage) LastProposal(through lockstep.Position) lockstep.Position {
	return engine.LastProposal(s.Log, through)
}

// IsOverruled implements core.Storage.
func (s Storage) IsOverruled(term lockstep.Term, position lockstep.Position) bool {
	return s.Members.IsOverruled(term, position)
}

// AcceptedLoss implements core.Storage.
func (s Storage) AcceptedLoss() (lockstep.Term, lockstep.Position) {
	accepted := s.Members.Accepted()
	return accepted.Term, accepted.Shared
}

// NewestImage implements core.Storage.
func (s Storage) NewestImage() (position lockstep.Position, bytes int64) {
	image := s.Images.Newest()
	return image.Position, image.Bytes
}

// ImageDigest implements core.Storage.
func (s Storage) ImageDigest(position lockstep.Position) (digest uint64, found bool) {
	image, found := s.Images.At(position)
	return image.ShortDigest(), found
}

package datadir

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"log/slog"
	"slices"
	"syscall"
	"time"

	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// repairsFile is in the root, since it must outlast the store. It is JSON, followed by a CRC-32 of that.
const repairsFile = "repairs"

// A member makes at most MaxRepairs repairs from its peers within RepairDays. More than that means a bad disk.
const (
	MaxRepairs = 3
	RepairDays = 30
)

// Repairs is what a directory remembers of its repairs. Only whoever holds the directory's lock may store it.
type Repairs struct {
	// Begun has the times of the latest ones.
	Begun []time.Time `json:"begun,omitempty"`
	// Barred is why the directory must not ask for one again, until an operator has replaced the member.
	Barred string `json:"barred,omitempty"`
	// Rebuild is set from before the leader is asked to replace the member until the new directory is formatted.
	Rebuild *Rebuild `json:"rebuild,omitempty"`
	// Moving is set while files are being set aside.
	Moving *move `json:"moving,omitempty"`
}

// Rebuild is a replacement that the member itself has asked for.
type Rebuild struct {
	// Directory is the id of the damaged one, and Cause is the damage.
	Directory ids.Directory `json:"directory"`
	Cause     string        `json:"cause"`
	// Cluster and Members are what the store knew, for a node that must find the others without it.
	Cluster string   `json:"cluster"`
	Members []Member `json:"members"`
	// Moved says that the damaged files are set aside, or will be once Repairs.Moving is done.
	Moved bool `json:"moved,omitempty"`
}

// ReadRepairs returns the zero value for a directory that has had none. A damaged record bars further repairs, since
// their count is lost, and does not keep the node from starting.
func ReadRepairs(l Layout) (r Repairs, _ error) {
	path := l.Path(repairsFile)
	data, err := disk.ReadFile(l.FS, path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return r, nil
	}
	if err != nil {
		return r, disk.Failedf("reading %s: %w", path, err)
	}
	end := len(data) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]) || json.Unmarshal(data[:end], &r) != nil {
		return Repairs{Barred: path + ", which counts its repairs, is damaged"}, nil //nolint:nilerr // the damage bars repairs, and stops no start
	}
	return r, nil
}

// Save stores the record durably.
func (r Repairs) Save(l Layout) error {
	err := disk.Replace(l.FS, l.Path(repairsFile), func(w io.Writer) error {
		data, err := json.Marshal(r)
		if err == nil {
			_, err = w.Write(binary.LittleEndian.AppendUint32(data, crc32.ChecksumIEEE(data)))
		}
		return err
	})
	if err != nil {
		return disk.Failedf("writing %s: %w", l.Path(repairsFile), err)
	}
	return nil
}

// Count adds a repair, and returns how many the window has with it. It fails if there may be no more.
func (r *Repairs) Count(now time.Time) (int, error) {
	r.Begun = slices.DeleteFunc(slices.Clone(r.Begun), func(t time.Time) bool { return now.Sub(t) > RepairDays*24*time.Hour })
	switch {
	case r.Barred != "":
		return 0, errors.New(r.Barred)
	case len(r.Begun) >= MaxRepairs:
		return 0, fmt.Errorf("it has been repaired %d times within %d days, so its disk is not to be trusted", len(r.Begun), RepairDays)
	}
	r.Begun = append(r.Begun, now.UTC())
	return len(r.Begun), nil
}

// IsMoved reports whether the directory is empty because a repair has set its files aside.
func (r Repairs) IsMoved() bool { return r.Rebuild != nil && r.Rebuild.Moved }

// checkNotRepairing keeps a directory that a repair has emptied from founding a cluster.
func checkNotRepairing(l Layout) error {
	r, err := ReadRepairs(l)
	if err == nil && (r.IsMoved() || r.Moving != nil) {
		return fmt.Errorf("%s belongs to a member that is getting its data from the others; start its node with the config that it had", l.Root)
	}
	return err
}

// EndRebuild forgets a Rebuild once another directory has taken the damaged one's place. It also forgets that of a
// banned directory, whose files only an operator may remove.
func (d *Dir) EndRebuild() error {
	r, err := ReadRepairs(d.Layout)
	if err != nil || r.Rebuild == nil {
		return err
	}
	if banned, err := members.IsBanned(d.Store); err != nil || (!banned && r.Rebuild.Directory == d.Identity.Directory) {
		return err
	}
	r.Rebuild = nil
	return r.Save(d.Layout)
}

// CancelRebuild forgets a Rebuild that has moved nothing, so that a later replacement counts as an operator's.
func CancelRebuild(l Layout) error {
	r, err := ReadRepairs(l)
	if err != nil || r.Rebuild == nil || r.Rebuild.Moved {
		return err
	}
	r.Rebuild = nil
	return r.Save(l)
}

// LogRepair says that a repair begins, as an error, so that it stays in the mark.
func LogRepair(logger *slog.Logger, number int, cause error) {
	logger.Error("this member's files are damaged, so it sets them aside and repairs itself from the other members",
		"repair", number, "allowed", MaxRepairs, "within_days", RepairDays, "error", cause)
}

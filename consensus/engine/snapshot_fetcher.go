package engine

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"
	"time"

	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/consensus/transfer"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

var errNotNeeded = errors.New("the snapshot is no longer needed")

// snapshotFetcher gets the snapshot that a leader offers, and gives it to Raft; see snapshot_source.go. It makes one attempt
// for each offer, and each goes on where the last has ended.
type snapshotFetcher struct {
	machine *stateMachine
	db      *logDB
	dial    peer.Dialer
	// dir is set before the first offer.
	dir     hostDirectory
	deliver func(pb.Message)
	// offers has at most one, which came during the attempt before.
	offers chan pb.Message
	// announced is the latest snapshot that has had its line in the node's log.
	announced uint64
	// inherited says that its download has bytes from before, which a power cut may have torn, since they are not synced.
	inherited bool

	// abandon ends the transfer from the leader of term, which may never send another byte.
	mu      sync.Mutex
	term    uint64
	abandon context.CancelFunc
}

// lacks reports whether this member needs more than its own log, to go on after an offered snapshot.
func (f *snapshotFetcher) lacks(offer *pb.Message) bool {
	log, position := f.machine.log, lockstep.Position(offer.LogIndex)
	entry, held := log.Header(position)
	return position > max(log.CommitPosition(), log.Marker().Index) && (!held || uint64(entry.Term) != offer.LogTerm)
}

// offer does not wait. A later leader's offer takes the place of an earlier one's.
func (f *snapshotFetcher) offer(m pb.Message) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.abandon != nil && m.Term > f.term {
		f.abandon()
		f.abandon = nil
		select {
		case <-f.offers:
		default:
		}
	}
	select {
	case f.offers <- m:
	default:
	}
}

func (f *snapshotFetcher) run(ctx context.Context) {
	m := f.machine
	for {
		select {
		case <-ctx.Done():
			return
		case offer := <-f.offers:
			switch err := f.fetch(ctx, offer); {
			case err == nil || ctx.Err() != nil:
			case errors.Is(err, errBadSnapshot) && f.inherited:
				f.inherited = false
				m.logger.Info("the leader's snapshot is fetched from its start, since the part from before cannot be used")
			case errors.Is(err, errBadSnapshot):
				m.logger.Warn("the leader's snapshot has failed its check, and is fetched again", "error", err)
			case errors.Is(err, disk.ErrFailed):
				m.failure.set(disk.Failedf("storing the leader's snapshot: %w", err))
			default:
				m.logger.Debug("the transfer of the leader's snapshot has ended early", "reason", err)
			}
		}
	}
}

func (f *snapshotFetcher) fetch(ctx context.Context, offer pb.Message) error {
	m, leader, position := f.machine, ids.Replica(offer.From).Member(), lockstep.Position(offer.LogIndex)
	_, end := m.log.Range()
	// A log that grows has a leader that sends it entries after all.
	needed := func() error {
		if _, last := m.log.Range(); last != end || uint64(m.log.State().Term) > offer.Term || !f.lacks(&offer) {
			return errNotNeeded
		}
		return nil
	}
	if err := needed(); err != nil {
		return err
	}
	fetching, abandon := context.WithCancel(ctx)
	defer abandon()
	f.mu.Lock()
	f.term, f.abandon = offer.Term, abandon
	f.mu.Unlock()
	sealed, err := describeCall.Call(fetching, f.dial, leader, position)
	if err != nil {
		return err
	}
	d, err := parseDescription(sealed, m.clusterID, position)
	if err != nil {
		return err
	}
	body, err := m.images.Download(snapshot.RaftSlot, d.Header.image())
	if err != nil {
		return err
	}
	defer body.Close()
	source := transfer.Source{Kind: snapshotBody, Member: leader, Position: position, Bytes: d.Header.ImageBytes + d.TailBytes}
	if f.announced != offer.LogIndex {
		f.announced, f.inherited = offer.LogIndex, body.Size() > 0
		m.logger.Info("fetching the leader's snapshot", "leader", leader, "position", position, "bytes", source.Bytes, "bytes_here", body.Size())
	}
	if err := source.Fetch(fetching, f.dial, body, needed); err != nil {
		return err
	}
	if err := needed(); err != nil {
		return err
	}
	err = f.install(ctx, offer, d, body)
	if errors.Is(err, errBadSnapshot) || !f.lacks(&offer) {
		body.Discard()
	}
	return err
}

// install puts the snapshot's file where dragonboat would have. If a crash comes before the log names it, the next start
// removes it.
func (f *snapshotFetcher) install(ctx context.Context, offer pb.Message, d description, body *snapshot.Download) error {
	files, path := f.machine.files, f.dir.newSnapshotPath(f.db.self, offer.LogIndex)
	size, err := f.write(ctx, path, d, body)
	if err == nil {
		// With the offer's term, Raft refuses it if that leader has been deposed meanwhile.
		f.deliver(pb.Message{Type: pb.InstallSnapshot, From: offer.From, To: offer.To, Term: offer.Term, Snapshot: pb.Snapshot{
			Index: offer.LogIndex, Term: offer.LogTerm, Membership: d.Membership, Filepath: path, FileSize: uint64(size),
		}})
		for !f.db.hasPassed(offer.Term, offer.LogIndex) {
			if !dial.Pause(ctx, time.Millisecond) {
				return ctx.Err()
			}
		}
	}
	// Dragonboat removes only the snapshots that it has taken.
	if latest, _ := f.db.GetSnapshot(shard, 0); latest.Index < offer.LogIndex {
		_ = files.RemoveAll(files.PathDir(path)) // otherwise the next start does
	}
	return err
}

// write makes the file only of a body that passes its checks.
func (f *snapshotFetcher) write(ctx context.Context, path string, d description, body *snapshot.Download) (size int64, err error) {
	files := f.machine.files
	stream := func(w io.Writer) error {
		w = stoppableWriter{w, ctx.Done()}
		if err := binary.Write(w, binary.LittleEndian, d.Header); err != nil {
			return err
		}
		tail, err := body.CopyImage(w)
		if err != nil {
			return err
		}
		sum := crc32.NewIEEE()
		if _, err := io.CopyN(io.MultiWriter(sum, w), tail, d.TailBytes); err != nil {
			return err
		}
		if sum.Sum32() != d.TailCRC {
			return fmt.Errorf("its tail %w", errBadSnapshot)
		}
		return nil
	}
	err = disk.MakeDir(files, files.PathDir(path))
	if err == nil {
		err = disk.Replace(files, path, func(w io.Writer) error { return writeSnapshotFile(w, stream) })
	}
	if errors.Is(err, snapshot.ErrDamaged) {
		return 0, fmt.Errorf("it %w: %w", errBadSnapshot, err)
	} else if err != nil {
		return 0, disk.Failedf("writing %s: %w", path, err)
	}
	info, err := files.Stat(path)
	if err != nil {
		return 0, disk.Failedf("%w", err)
	}
	return info.Size(), nil
}

package engine

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/cockroachdb/pebble/v2/vfs"
	pb "github.com/lni/dragonboat/v4/raftpb"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/peer"
	"github.com/lockstep-rsm/lockstep/consensus/transfer"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Dragonboat's own transfer of a snapshot starts from nothing after a break, gives up a chunk that is slow to come, and
// hands Raft the result without the sender's term. So it is not used. Raft's InstallSnapshot goes out without its file, as
// an offer, and Raft repeats that until the follower has acked. The follower fetches the snapshot's body, which is the
// image and the tail. Every member that has that image begins its body with the same bytes, so a transfer can also go on
// from another leader.

const snapshotBody transfer.Kind = "snapshot body"

// describeCall asks for the description of the snapshot at a position. The answer is JSON, and then its CRC-32.
var describeCall = peer.Method[lockstep.Position, []byte]{Name: "snapshot", MaxBytes: 1 << 20}

// description is all of a snapshot but its body.
type description struct {
	Header     streamHeader
	Membership pb.Membership
	TailBytes  int64
	TailCRC    uint32
}

func parseDescription(sealed []byte, cluster lockstep.Incarnation, position lockstep.Position) (d description, err error) {
	end := len(sealed) - crc32.Size
	if end < 0 || crc32.ChecksumIEEE(sealed[:end]) != binary.BigEndian.Uint32(sealed[end:]) {
		return d, fmt.Errorf("its description %w", errBadSnapshot)
	}
	if err := json.Unmarshal(sealed[:end], &d); err != nil {
		return d, fmt.Errorf("its description %w: %w", errBadSnapshot, err)
	}
	if h := d.Header; h.Version != streamVersion || h.Incarnation != cluster || h.Last != position || h.Image > h.Last ||
		h.ImageBytes < 0 || d.TailBytes < 0 || h.ImageBytes+d.TailBytes < 0 || (h.Image == 0 && h.ImageBytes > 0) {
		return d, fmt.Errorf("its description %w: it is not that of the snapshot that was offered", errBadSnapshot)
	}
	return d, nil
}

// snapshotSource gives followers this member's latest snapshot.
type snapshotSource struct {
	files    vfs.FS
	db       *logDB
	failure  *failure
	catchUps *catchUps
}

func (s *snapshotSource) serve(server *peer.Server) {
	describeCall.Handle(server, s.describe)
	snapshotBody.Serve(server, func(asker ids.Replica, position lockstep.Position) (transfer.File, error) {
		return s.open(asker, position)
	})
}

func (s *snapshotSource) describe(_ context.Context, asker ids.Replica, position lockstep.Position) ([]byte, error) {
	body, err := s.open(asker, position)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	d := description{Membership: body.snapshot.Membership}
	if err := binary.Read(io.NewSectionReader(body.file, streamStart, streamHeaderBytes), binary.LittleEndian, &d.Header); err != nil {
		return nil, body.failed(err)
	}
	d.TailBytes = body.file.streamBytes() - streamHeaderBytes - d.Header.ImageBytes
	sum := crc32.NewIEEE()
	if _, err := io.Copy(sum, io.NewSectionReader(body, d.Header.ImageBytes, d.TailBytes)); err != nil {
		return nil, err
	}
	d.TailCRC = sum.Sum32()
	encoded, err := json.Marshal(d)
	return sealBlock(encoded), err
}

func (s *snapshotSource) open(asker ids.Replica, position lockstep.Position) (*servedBody, error) {
	latest, _ := s.db.GetSnapshot(shard, 0)
	if position == 0 || latest.Index != uint64(position) {
		return nil, transfer.ErrGone
	}
	s.catchUps.fetches(asker, position)
	body := &servedBody{source: s, snapshot: latest}
	var err error
	if body.file, err = openSnapshotFile(s.files, latest.Filepath); err != nil {
		return nil, body.failed(err)
	}
	return body, nil
}

// servedBody is a transfer.File. It ends once there is a later snapshot, since the log after it may then be gone.
type servedBody struct {
	source   *snapshotSource
	snapshot pb.Snapshot
	file     *snapshotFile
}

func (b *servedBody) isReplaced() bool {
	latest, _ := b.source.db.GetSnapshot(shard, 0)
	return latest.Index != b.snapshot.Index
}

// failed fails the engine, unless dragonboat has had reason to remove the file.
func (b *servedBody) failed(err error) error {
	if !b.isReplaced() {
		b.source.failure.set(unusableSnapshot(b.snapshot.Filepath, err))
	}
	return err
}

func (b *servedBody) ReadAt(p []byte, offset int64) (int, error) {
	if b.isReplaced() {
		return 0, transfer.ErrGone
	}
	n, err := b.file.readStream(p, streamHeaderBytes+offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return n, b.failed(err)
	}
	return n, err
}

func (b *servedBody) Close() error { return b.file.file.Close() }

package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/private"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// backupSilence is how long a node may wait for its disk between two parts of a backup.
const backupSilence = time.Minute

// BackupOptions adjust Backup.
type BackupOptions struct {
	// Member is the one to take it of. With 0 that is any that can give it, and the leader last.
	Member MemberID
	// Progress, if set, is told how many bytes have come from a member so far.
	Progress func(from MemberID, bytes int64)
}

// BackupInfo describes a backup. See [lockstep.BackupInfo].
type BackupInfo = lockstep.BackupInfo

// Backup copies a running cluster to a new file, private to its owner, for cluster.Restore. It has all that was
// committed before the call, so it needs a leader, but it pauses nothing. The file appears only once it is whole,
// verified and durable. If the path is taken, the error matches fs.ErrExist. It is for admins.
//
// A process that is killed meanwhile leaves a hidden .partial file, which the next backup to that directory removes.
func Backup(ctx context.Context, config Config, path string, options BackupOptions) (info BackupInfo, err error) {
	if path == "" {
		return info, errors.New("no file is given for the backup")
	} else if _, err := os.Lstat(path); err == nil {
		return info, fmt.Errorf("%s is not overwritten: %w", path, fs.ErrExist)
	}
	c, err := newConnector(config)
	if err != nil {
		return info, err
	}
	defer c.close()
	file, err := backup.CreatePartial(path)
	if err != nil {
		return info, err
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }()
	b := &backupTaker{connector: c, options: options, file: file}
	if info, err = b.search(ctx); err != nil {
		return BackupInfo{}, err
	}
	return info, private.Publish(file, path)
}

type backupTaker struct {
	connector *connector
	options   BackupOptions
	file      *os.File
	// fileErr is a failure that no other member would mend.
	fileErr error

	// These are of the attempt that is under way.
	conn   *dial.Conn
	member MemberID
	unread []byte
	bytes  int64
	// answered is set once the node has given its result, or its reason for giving up.
	answered bool
	// end is io.EOF once the node has said that it has sent all.
	end error
}

var errNoLeader = errors.New("it has no leader")

// search asks each member again for as long as waiting may help.
func (b *backupTaker) search(ctx context.Context) (info BackupInfo, _ error) {
	var members []MemberStatus
	// mayServeLater is whether a member has failed in this round before it began to answer.
	var mayServeLater bool
	search := b.connector.newSearch("member that gives a backup")
	search.Found = func() bool { return true }
	search.BeforeRound = func(ctx context.Context) (_ []dial.Failure, err error) {
		members, err = b.candidates(ctx)
		mayServeLater = err != nil
		if errors.Is(err, ErrUnavailable) && dial.Classify(err) != dial.Final {
			why := strings.TrimPrefix(err.Error(), ErrUnavailable.Error()+": ")
			return []dial.Failure{{Err: errors.New(why)}}, nil
		}
		return nil, err
	}
	search.Addresses = func(context.Context) (addresses []string) {
		for _, m := range members {
			addresses = append(addresses, m.Address)
		}
		return addresses
	}
	search.Try = func(ctx context.Context, address string) (err error) {
		m := members[slices.IndexFunc(members, func(m MemberStatus) bool { return m.Address == address })]
		info, err = b.take(ctx, m)
		if err == nil || b.fileErr != nil || errors.Is(err, ErrDenied) || ctx.Err() != nil {
			return dial.Stop(cmp.Or(b.fileErr, err))
		}
		mayServeLater = mayServeLater || (b.bytes == 0 && !b.answered)
		return fmt.Errorf("member %d: %w", m.ID, err)
	}
	search.AfterRound = func(failures []dial.Failure) error {
		if mayServeLater {
			return nil
		}
		return dial.Join(failures)
	}
	err := search.Run(ctx)
	return info, err
}

// candidates has the leader last.
func (b *backupTaker) candidates(ctx context.Context) ([]MemberStatus, error) {
	status, err := b.connector.status(ctx)
	if err != nil {
		return nil, err
	}
	members := slices.DeleteFunc(status.Members, func(m MemberStatus) bool { return b.options.Member != 0 && m.ID != b.options.Member })
	if len(members) == 0 {
		return nil, fmt.Errorf("%w: the cluster has no member %d", ErrDeclined, b.options.Member)
	}
	members = slices.DeleteFunc(members, func(m MemberStatus) bool { return m.Role == Unreachable })
	if len(members) == 0 {
		return nil, fmt.Errorf("%w: member %d does not answer", ErrUnavailable, b.options.Member)
	}
	if i := slices.IndexFunc(members, func(m MemberStatus) bool { return m.ID == status.Leader }); i >= 0 {
		members = slices.Concat(members[i+1:], members[:i+1])
	}
	return members, nil
}

func (b *backupTaker) take(ctx context.Context, m MemberStatus) (BackupInfo, error) {
	b.member, b.unread, b.bytes, b.answered, b.end = m.ID, nil, 0, false, nil
	_, err := b.file.Seek(0, io.SeekStart)
	b.fileErr = cmp.Or(err, b.file.Truncate(0))
	if b.fileErr != nil {
		return BackupInfo{}, b.fileErr
	}
	opening, err := dial.Request{Cluster: b.connector.cluster, Command: wire.CommandBackup}.Frame()
	if err != nil {
		return BackupInfo{}, err
	}
	conn, first, err := b.connector.dialer.Open(ctx, m.Address, opening)
	if err != nil {
		return BackupInfo{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	b.conn, conn.Silence = conn, backupSilence
	b.receive(first)
	info, err := backup.Verify(b)
	return info, cmp.Or(context.Cause(ctx), err)
}

func (b *backupTaker) receive(frame wire.Frame) {
	switch frame.Kind {
	case schema.BodyBackupPart:
		b.unread = frame.BackupPart()
		_, b.fileErr = b.file.Write(b.unread)
		if b.fileErr != nil {
			b.unread, b.end = nil, b.fileErr
			return
		}
		b.bytes += int64(len(b.unread))
		if b.options.Progress != nil {
			b.options.Progress(b.member, b.bytes)
		}
	case schema.BodyRedirect:
		b.end = errNoLeader
	default:
		b.answered, b.end = true, cmp.Or(dial.DecodeResult(b.conn.Address, frame, new(Position)), io.EOF)
	}
}

// Read gives what has been written to the file.
func (b *backupTaker) Read(p []byte) (int, error) {
	for len(b.unread) == 0 {
		if b.end != nil {
			return 0, b.end
		} else if frame, err := b.conn.Next(); err != nil {
			b.end = fmt.Errorf("the connection ended after %d bytes: %w", b.bytes, err)
		} else {
			b.receive(frame)
		}
	}
	n := copy(p, b.unread)
	b.unread = b.unread[n:]
	return n, nil
}

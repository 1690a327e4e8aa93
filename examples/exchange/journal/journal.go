// Package journal keeps a reports file that a later process can complete, however this one ends.
//
// A named session remembers which orders were applied, and keeps each reply until it is acked. So the
// journal syncs the reports, then a checkpoint that says how far they go, and only then acks. The next
// process cuts the file back to the checkpoint, and asks for the replies from there.
package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"syscall"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/feed"
	"github.com/lockstep-rsm/lockstep/examples/exchange/reportfile"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
)

// ErrComplete means that an earlier process has sent every order and stored every report.
var ErrComplete = errors.New("the reports are complete")

// Journal is a feed.Sink, once Join has succeeded.
type Journal struct {
	file    *os.File
	writer  *reportfile.Writer
	session *client.Session
	orders  int
	// state is ahead of the stored checkpoint between flushes.
	state checkpoint
}

// Open locks the reports at path, and changes nothing in them. It refuses to mix up two feeds.
func Open(path, name string, orders []trading.Order) (*Journal, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, fmt.Errorf("reports: %w", err)
	}
	j := &Journal{file: file, orders: len(orders), state: checkpoint{Name: name, OrdersSHA256: digest(orders)}}
	j.writer = reportfile.NewWriter(summingWriter{j}, orders)
	if err := j.recover(); err != nil {
		j.Close()
		return nil, fmt.Errorf("reports %q: %w", path, err)
	}
	return j, nil
}

func (j *Journal) recover() error {
	if info, err := j.file.Stat(); err != nil {
		return err
	} else if !info.Mode().IsRegular() {
		return errors.New("a session that can be resumed needs a regular file")
	}
	if err := syscall.Flock(int(j.file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		return errors.New("another process is writing it")
	} else if err != nil {
		return err
	}
	stored, err := load(j.CheckpointPath())
	switch same := stored.Name == j.state.Name && stored.OrdersSHA256 == j.state.OrdersSHA256; {
	case err != nil:
		return err
	case stored.Session == 0, stored.Complete && !same:
		return nil
	case !same:
		return fmt.Errorf("session %q has not finished it, and this command has another name, other orders or other options; "+
			"run that command again, or remove %q to give it up", stored.Name, j.CheckpointPath())
	}
	if holds, err := j.holds(stored.mark); err != nil {
		return err
	} else if !holds {
		return fmt.Errorf("it has been changed or removed since session %q wrote it; put it back, or remove %q to send every order again",
			stored.Name, j.CheckpointPath())
	}
	j.state = stored
	return nil
}

// holds reports whether the file starts with the reports that a mark is of.
func (j *Journal) holds(m mark) (bool, error) {
	sum := crc32.NewIEEE()
	size, err := io.Copy(sum, io.NewSectionReader(j.file, 0, m.Bytes))
	return size == m.Bytes && sum.Sum32() == m.CRC32, err
}

// CheckpointPath is where the checkpoint is kept. It stays afterwards, so that a repeated command sends nothing.
func (j *Journal) CheckpointPath() string { return j.file.Name() + ".session" }

// Progress is how far the reports go.
func (j *Journal) Progress() feed.Progress { return j.state.Progress }

// Dial is client.Dial, or its like.
type Dial func(context.Context, client.Config) (*client.Session, error)

// Join takes over the session, or opens it, and makes the file ready for the next reply.
func (j *Journal) Join(ctx context.Context, config client.Config, dial Dial) (*client.Session, error) {
	if j.state.Complete {
		return nil, ErrComplete
	}
	config.Session.Name, config.Session.ManualAcks, config.Session.FirstReply = j.state.Name, true, j.state.Progress.Reply+1
	config.Session.Incarnation = j.state.Incarnation
	session, err := dial(ctx, config)
	fresh := j.state.Session == 0
	switch {
	case errors.Is(err, client.ErrNoSession):
		return nil, j.sessionGone()
	case errors.Is(err, client.ErrRepliesGone), fresh && errors.Is(err, client.ErrOtherIncarnation):
		return nil, j.nameTaken()
	case err != nil:
		return nil, err
	case !fresh && session.ID() != j.state.Session && session.Applied() == 0:
		// With no reply stored, Dial could not know that a new session will not do.
		feed.Abandon(ctx, session)
		return nil, j.sessionGone()
	case session.ID() != j.state.Session && session.Applied() > 0:
		session.Detach()
		return nil, j.nameTaken()
	}
	j.session, j.state.Session, j.state.Incarnation = session, session.ID(), session.Incarnation()
	if err := j.rewind(); err != nil {
		session.Detach()
		return nil, err
	}
	return session, nil
}

func (j *Journal) nameTaken() error {
	return fmt.Errorf("session %q has been used for other reports than %q; choose another name, or finish those", j.state.Name, j.file.Name())
}

// sessionGone is no failure if the last process died just after closing the session.
func (j *Journal) sessionGone() error {
	if p := j.state.Progress; p.Orders < j.orders || p.Cancelling > 0 {
		return fmt.Errorf("session %q has ended, or this is another cluster: %d rows are reported, and the outcome of the rest is unknown. "+
			"To send every order again, remove %q", j.state.Name, p.Orders, j.CheckpointPath())
	}
	return cmp.Or(j.file.Truncate(j.state.Bytes), j.Complete(), ErrComplete)
}

func (j *Journal) rewind() error {
	// An older feed's checkpoint must be gone before its reports are.
	if err := j.state.store(j.CheckpointPath()); err != nil {
		return err
	}
	if err := j.file.Truncate(j.state.Bytes); err != nil {
		return err
	}
	if j.state.Bytes == 0 {
		j.writer.WriteHeader()
	}
	return j.save()
}

// Write adds a report to the file.
func (j *Journal) Write(row int, r trading.Report) { j.writer.Write(row, r) }

// Flush makes the reports durable, and only then lets the cluster forget them.
func (j *Journal) Flush(p feed.Progress) error {
	j.state.Progress = p
	if err := j.save(); err != nil {
		return err
	}
	return j.session.Ack(p.Reply)
}

// Complete records that the session has closed.
func (j *Journal) Complete() error {
	j.state.Complete = true
	if err := j.save(); err != nil {
		return err
	}
	return os.Remove(j.marksPath())
}

func (j *Journal) save() error {
	if err := cmp.Or(j.writer.Flush(), j.file.Sync()); err != nil {
		return err
	}
	if err := j.state.store(j.CheckpointPath()); err != nil {
		return err
	}
	return j.noteMark()
}

// Close lets another process have the file. What has not been flushed is dropped, and will come again.
func (j *Journal) Close() { _ = j.file.Close() }

type summingWriter struct{ *Journal }

func (w summingWriter) Write(p []byte) (int, error) {
	w.state.Bytes += int64(len(p))
	w.state.CRC32 = crc32.Update(w.state.CRC32, crc32.IEEETable, p)
	return w.file.Write(p)
}

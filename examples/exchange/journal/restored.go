package journal

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/examples/exchange/feed"
)

// A restored cluster has the session as it was at some earlier moment, with the replies after the last ack that
// it knows of. So the journal notes how far the reports went at each ack, and can go back there.

// mark is the part of a checkpoint that moves.
type mark struct {
	Bytes    int64
	CRC32    uint32
	Progress feed.Progress
}

func (j *Journal) marksPath() string { return j.CheckpointPath() + ".marks" }

// noteMark does not sync. A mark that a power cut takes is missed only by a restore to just that moment.
func (j *Journal) noteMark() error {
	file, err := os.OpenFile(j.marksPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	line, _ := json.Marshal(j.state.mark) // numbers always encode
	// The newline comes first, so that a line which was torn ends there.
	_, err = file.Write(append([]byte{'\n'}, line...))
	return cmp.Or(err, file.Close())
}

func (j *Journal) findMark(reply uint64) (found mark, err error) {
	if reply == 0 {
		return mark{}, nil
	}
	file, err := os.Open(j.marksPath())
	if err != nil {
		return found, err
	}
	defer file.Close()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		var m mark
		if json.Unmarshal(lines.Bytes(), &m) == nil && m.Progress.Reply == reply {
			found = m
		}
	}
	if holds, err := j.holds(found); err != nil || !holds || found.Bytes == 0 {
		return found, cmp.Or(err, fmt.Errorf("%q does not say where reply %d ends", j.marksPath(), reply))
	}
	return found, nil
}

// Rejoin is Join for a cluster that may have been restored. If it has, the reports go back to what it has, and
// those that are cut off are kept in the file that is named.
func (j *Journal) Rejoin(ctx context.Context, config client.Config, dial Dial) (_ *client.Session, void string, err error) {
	session, err := j.Join(ctx, config, dial)
	if !errors.Is(err, client.ErrOtherIncarnation) || j.state.Session == 0 {
		return session, "", err
	}
	status, err := client.Status(ctx, config)
	if err != nil {
		return nil, "", err
	}
	i := slices.IndexFunc(status.Members, func(m client.MemberStatus) bool { return m.ID == status.Leader })
	if i < 0 || status.Members[i].History.Parent != j.state.Incarnation {
		return nil, "", fmt.Errorf("the cluster has no leader, or was not restored from the one that %q is of", j.file.Name())
	}
	config.Session.Name, config.Session.ManualAcks, config.Session.Incarnation = j.state.Name, true, status.Members[i].History.Incarnation
	if session, err = dial(ctx, config); err != nil {
		return nil, "", err
	}
	switch {
	case session.ID() == j.state.Session:
	case session.Applied() > 0:
		session.Detach()
		return nil, "", j.nameTaken()
	default:
		feed.Abandon(ctx, session)
		return nil, "", fmt.Errorf("the restored cluster does not have session %q: it was opened later, or has expired since. "+
			"To send every order again, remove %q", j.state.Name, j.CheckpointPath())
	}
	void = fmt.Sprintf("%s.void-%016x", j.file.Name(), j.state.Incarnation)
	if err := j.goBack(session, void); err != nil {
		err = fmt.Errorf("the restored cluster has applied rows 1 to %d, but the reports cannot be taken back to there: %w", session.Applied(), err)
		session.Detach()
		return nil, "", err
	}
	return session, void, nil
}

func (j *Journal) goBack(session *client.Session, void string) error {
	back, err := j.findMark(session.NextReply() - 1)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(void, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, io.NewSectionReader(j.file, back.Bytes, j.state.Bytes-back.Bytes))
	if err := cmp.Or(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	j.session, j.state.Incarnation, j.state.mark = session, session.Incarnation(), back
	return j.rewind()
}

package datadir

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"slices"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/backup"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/streamstore"
	"github.com/lockstep-rsm/lockstep/snapshot"
)

// Salvage gives all that a directory holds as the source of a backup, which is valid until Close. Call it instead
// of OpenLog. It takes the entries beyond Committed too: the other members may have acknowledged them. What it does
// without is in Lost and Mendable.
func (v *View) Salvage() (backup.Source, error) {
	if v.backup != nil {
		return backup.Source{}, fmt.Errorf("%s is a backup, and no data directory; restore it", v.Path)
	}
	id := v.Identity
	s := backup.Source{
		Manifest: lockstep.Manifest{Cluster: id.Cluster, Incarnation: id.Incarnation, Member: id.Member, Inherited: id.Inherited, Quarantine: v.Quarantine},
		Image:    v.copyImage, Entry: v.Read,
	}
	if err := v.OpenLog(); errors.Is(err, disk.ErrLost) {
		v.Lost, v.First = err, 1
	} else if err != nil {
		return s, err
	} else {
		s.Term, s.Voters = v.log.State().Term, v.Voters
	}
	if err := v.chooseRange(&s.Manifest); err != nil {
		return s, err
	}
	var err error
	v.streams, err = streamstore.OpenView(streamstore.Options{FS: v.fs, Dir: v.in(StreamDir), Incarnation: id.Incarnation, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return s, fmt.Errorf("the streams in %s cannot be read: %w; to do without them, use a copy of the directory that lacks %s", v.Path, err, StreamDir)
	}
	if v.streams.Incomplete > 0 {
		v.Mendable = append(v.Mendable, fmt.Errorf("the member had yet to fetch some events of %d streams, which count as trimmed", v.streams.Incomplete))
	}
	// Only what is committed is ever applied.
	s.Published, s.Streams = v.streams.Through, v.streams.Export
	s.Committed = min(max(s.Committed, s.Published), s.Last)
	return s, nil
}

func (v *View) chooseRange(m *lockstep.Manifest) error {
	m.Last, m.Committed = v.Last, v.Committed
	for _, image := range slices.Backward(v.Images.List()) {
		switch err := v.Images.Verify(image); {
		case errors.Is(err, snapshot.ErrDamaged) || errors.Is(err, fs.ErrNotExist):
			v.Mendable = append(v.Mendable, err)
		case err != nil:
			return err
		case image.Position > v.Last:
			m.Images, m.From, m.Last, m.Committed = []lockstep.BackupImage{lockstep.BackupImage(image)}, image.Position, image.Position, image.Position
		case image.Position+1 >= v.First:
			if len(m.Images) == 0 && v.First > 1 {
				m.From = image.Position
			}
			m.Images, m.Committed = append(m.Images, lockstep.BackupImage(image)), max(m.Committed, image.Position)
		}
	}
	switch {
	case len(m.Images) == 0 && v.First > 1:
		return errors.Join(disk.Lostf("the log in %s starts at entry %d, and there is no sound image that it follows. Raft's snapshot may have "+
			"one: start the member on a copy of the directory, stop it, and use that copy", v.Path, v.First), errors.Join(v.Mendable...))
	case m.Last == 0:
		return errors.Join(fmt.Errorf("%s holds no entries and no image", v.Path), v.Lost)
	}
	return nil
}

func (v *View) copyImage(image lockstep.BackupImage, to io.Writer) error {
	file, err := v.Images.Open(image.Position)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(to, file)
	return err
}

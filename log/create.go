package log

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Create makes an empty log, durably. It replaces one that is empty, whoever its owner, and refuses one that
// holds anything.
func Create(o Options) error {
	o, err := o.withDefaults()
	if err != nil {
		return err
	}
	l := newLog(o)
	if err := o.FS.MkdirAll(o.Dir, 0o700); err != nil {
		return fmt.Errorf("log: create %s: %w", o.Dir, err)
	}
	if err := syncAncestors(l.dir); err != nil {
		return err
	}
	found, err := l.dir.list()
	if err != nil {
		return err
	}
	if len(found[segmentSuffix])+len(found[tailSuffix])+len(found[spareSuffix]) == 0 {
		return createFirstSegment(l.dir, o.Owner)
	}

	l.owner = 0
	r := recovery{Log: l}
	if err := errors.Join(r.loadSegments(found[segmentSuffix]), l.closeFiles()); err != nil {
		return fmt.Errorf("log: cannot create a log over what is in %s: %w", o.Dir, err)
	}
	if l.state != (State{}) || l.marker.Index != 0 || l.index.end != 1 || len(found[segmentSuffix]) > 1 {
		return fmt.Errorf("log: %s already holds a log: %w", o.Dir, fs.ErrExist)
	}
	return createFirstSegment(l.dir, o.Owner)
}

// syncAncestors goes all the way up, since an interrupted Create may have made any of them.
// One that cannot be opened or synced at all is not among those.
func syncAncestors(d directory) error {
	for parent := d.fs.PathDir(d.fs.PathJoin(d.path)); parent != d.path; parent = d.fs.PathDir(d.path) {
		d.path = parent
		err := d.sync()
		if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// createFirstSegment does not preallocate, so that an idle log takes one page of disk.
func createFirstSegment(d directory, owner ids.Directory) error {
	f, err := d.open(d.name(random(), tempSuffix))
	if err != nil {
		return err
	}
	f.fileHeader = fileHeader{magic: segmentMagic, version: formatVersion, salt: newSalt(), number: 1, owner: owner}
	page := make([]byte, pageSize)
	f.put(page)
	h := frameHeader{flags: flagMarker, start: 1}
	h.bodySize = putRecord(page[2*headerSize:], &Entry{}, f.salt, 2*headerSize)
	h.put(page[headerSize:], f.salt, headerSize)
	err = f.writeDurably(page, 0)
	if err == nil {
		err = d.publish(f, d.name(f.number, segmentSuffix))
	}
	return errors.Join(err, f.close())
}

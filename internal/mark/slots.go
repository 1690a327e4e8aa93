package mark

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"strings"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
)

const (
	magic       = "LSMARK"
	version     = 1
	headerBytes = 24
	slotBytes   = 32 << 10
	slots       = 3

	// silence without a heartbeat is more than a busy machine explains.
	silence = 10 * Heartbeat
)

// ErrDamaged matches the error for a file with no valid slot.
var ErrDamaged = errors.New("the mark is damaged; the node's next start makes a new one")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// record is what a slot holds.
type record struct {
	lockstep.Mark
	// Held says that the node has a lock on the file for as long as it runs.
	Held bool `json:"held"`

	sequence uint64
	slot     int
}

// encode gives up the oldest troubles if escapes have swollen them beyond the slot.
func (r record) encode() ([]byte, error) {
	for {
		var body bytes.Buffer
		encoder := json.NewEncoder(&body)
		encoder.SetEscapeHTML(false)
		switch err := encoder.Encode(r); {
		case err != nil:
			return nil, err
		case body.Len() <= slotBytes-headerBytes:
			slot := binary.LittleEndian.AppendUint16([]byte(magic), version)
			slot = binary.LittleEndian.AppendUint64(append(slot, 0, 0, 0, 0), r.sequence)
			slot = append(binary.LittleEndian.AppendUint32(slot, uint32(body.Len())), body.Bytes()...)
			binary.LittleEndian.PutUint32(slot[8:], crc32.Checksum(slot[12:], castagnoli))
			return slot, nil
		case len(r.Warnings) > 0:
			r.Warnings = r.Warnings[:len(r.Warnings)-1]
		case len(r.Errors) > 0:
			r.Errors = r.Errors[:len(r.Errors)-1]
		default:
			return nil, fmt.Errorf("a mark of %d bytes is too large", body.Len())
		}
	}
}

// newest takes a file of any length and content.
func newest(content []byte) (best record, err error) {
	err = ErrDamaged
	for i := 0; i < slots && len(content) >= i*slotBytes+headerBytes; i++ {
		slot := content[i*slotBytes : min(len(content), (i+1)*slotBytes)]
		r := record{sequence: binary.LittleEndian.Uint64(slot[12:]), slot: i}
		end := headerBytes + int64(binary.LittleEndian.Uint32(slot[20:]))
		if string(slot[:6]) != magic || end > int64(len(slot)) || binary.LittleEndian.Uint32(slot[8:]) != crc32.Checksum(slot[12:end], castagnoli) {
			continue
		}
		if found := binary.LittleEndian.Uint16(slot[6:]); found != version {
			if err != nil {
				err = fmt.Errorf("the mark has format version %d, and this build reads %d", found, version)
			}
		} else if r.sequence >= best.sequence && json.Unmarshal(slot[headerBytes:end], &r) == nil {
			best, err = r, nil
		}
	}
	return best, err
}

func readAll(file vfs.File) ([]byte, error) {
	return io.ReadAll(io.NewSectionReader(file, 0, slots*slotBytes))
}

func load(fs vfs.FS, path string) (record, error) {
	file, err := fs.Open(path)
	if err != nil {
		return record{}, err
	}
	defer file.Close()
	content, err := readAll(file)
	if err != nil {
		return record{}, err
	}
	r, err := newest(content)
	if err != nil {
		return record{}, fmt.Errorf("%s: %w", path, err)
	}
	return r, nil
}

// Read returns the mark of a data directory, whether or not a node runs on it. It changes nothing.
func Read(fs vfs.FS, dir string, now time.Time) (lockstep.Mark, error) {
	path := fs.PathJoin(dir, Name)
	r, err := load(fs, path)
	if err != nil {
		return lockstep.Mark{}, err
	}
	held := disk.IsHeld(fs, path)
	// A node that has stopped since the first look has not crashed.
	if again, err := load(fs, path); err == nil && again.sequence != r.sequence {
		r, held = again, true
	}
	if underWay(r.State) {
		switch silent := now.Sub(r.Heartbeat) > silence; {
		case !held && (r.Held || silent):
			r.State, r.Ready = lockstep.RunCrashed, false
		case silent:
			r.State, r.Ready = lockstep.RunSilent, false
		}
	}
	r.Errors, r.Warnings = append([]lockstep.Trouble{}, r.Errors...), append([]lockstep.Trouble{}, r.Warnings...) // JSON's null is no list
	return r.Mark, nil
}

const crashWords = "ended without a word, by a kill, a crash or a power cut"

func describeCrash(m lockstep.Mark) string {
	return fmt.Sprintf("process %d on %s %s; at its last heartbeat it had applied position %d", m.PID, Clip(m.Host, 255), crashWords, m.AppliedPosition)
}

// IsCrash reports whether one of a mark's errors is the crash of an earlier run. Its time is that run's last heartbeat.
func IsCrash(t lockstep.Trouble) bool {
	return strings.HasPrefix(t.Text, "process ") && strings.Contains(t.Text, crashWords)
}

package testkit

import (
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// SectorBytes is the unit in which a Disk may tear a write.
const SectorBytes = 512

// Disk is a file system in memory, for one run of a machine's kernel. It is safe for concurrent use.
type Disk struct {
	files *vfs.MemFS
	boot  uint64
	// cloning keeps a clone away from Link and ReuseForWrite. MemFS takes its read lock twice in those, and would deadlock.
	cloning sync.Mutex

	mu sync.Mutex
	// identities has those of the files that have been asked for one, by path.
	identities map[string]uint64
}

// NewDisk returns an empty disk.
func NewDisk() *Disk {
	return &Disk{files: vfs.NewCrashableMem(), boot: 1, identities: map[string]uint64{}}
}

// Boot names the run of the kernel. It changes with each power cut.
func (d *Disk) Boot() uint64 { return d.boot }

// Synced returns the disk after a power cut that has kept only what was synced. Like the other cuts, it leaves d as it is.
func (d *Disk) Synced() *Disk { return d.clone(vfs.CrashCloneCfg{}) }

// Whole returns the disk after a power cut that has kept all that was written.
func (d *Disk) Whole() *Disk {
	d.writeBack("/", func() bool { return true })
	return d.clone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: rand.New(rand.NewPCG(0, 0))})
}

// AfterPowerCut returns the disk with all that was synced, and each unsynced block of 4 KiB and each new name by
// chance. If a write has just been torn, most blocks are kept, so that the tear is likely to show.
func (d *Disk) AfterPowerCut(torn bool, random *rand.Rand) *Disk {
	// A clone never keeps an unsynced removal, so directories may first be written back, as a kernel does when it pleases.
	if random.IntN(2) == 0 {
		d.writeBack("/", func() bool { return random.IntN(2) == 0 })
	}
	percent := 50 * random.IntN(3)
	if torn {
		percent = 100 - 30*random.IntN(2)
	}
	return d.clone(vfs.CrashCloneCfg{UnsyncedDataPercent: percent, RNG: random})
}

func (d *Disk) clone(config vfs.CrashCloneCfg) *Disk {
	d.cloning.Lock()
	defer d.cloning.Unlock()
	d.mu.Lock()
	defer d.mu.Unlock()
	return &Disk{files: d.files.CrashClone(config), boot: d.boot + 1, identities: maps.Clone(d.identities)}
}

// writeBack syncs the chosen directories. It skips what is no directory, or has just been removed.
func (d *Disk) writeBack(dir string, chosen func() bool) {
	names, err := d.files.List(dir)
	if err != nil {
		return
	}
	if file, err := d.files.OpenDir(dir); err == nil {
		if chosen() {
			_ = file.Sync()
		}
		_ = file.Close()
	}
	for _, name := range names {
		d.writeBack(d.files.PathJoin(dir, name), chosen)
	}
}

// identity stands in for an inode's number and birth time.
func (d *Disk) identity(path string) uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.identities[path] == 0 {
		d.identities[path] = rand.Uint64() | 1
	}
	return d.identities[path]
}

// moveIdentities follows a rename of a file or a directory, or a removal if to is empty.
func (d *Disk) moveIdentities(from, to string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.identities, to)
	for _, path := range slices.Collect(maps.Keys(d.identities)) {
		if rest, found := strings.CutPrefix(path, from); found && (rest == "" || rest[0] == '/') {
			if to != "" {
				d.identities[to+rest] = d.identities[path]
			}
			delete(d.identities, path)
		}
	}
}

// DiskOp is a change to a disk that is about to be made.
type DiskOp struct {
	// Name is create, open, reuse, mkdir, rename, link, remove, write or sync.
	Name, Path string

	file   io.WriterAt
	data   []byte
	offset int64
}

// Tear carries out a part of a write: either the bytes up to any one, or any of the sectors. It drops errors, of which
// a file in memory has none.
func (op DiskOp) Tear(random *rand.Rand) {
	p, offset := op.data, op.offset
	if random.IntN(2) == 0 {
		_, _ = op.file.WriteAt(p[:random.IntN(len(p)+1)], offset)
		return
	}
	for len(p) > 0 {
		size := min(len(p), int(SectorBytes-offset%SectorBytes))
		if random.IntN(2) == 0 {
			_, _ = op.file.WriteAt(p[:size], offset)
		}
		p, offset = p[size:], offset+int64(size)
	}
}

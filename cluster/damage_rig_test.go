package cluster_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// What a node that stops must tell its operator.
const (
	stepReplace    = "next step: replace this member"
	stepStartAgain = "next step: check the disk and its free space, then start the node again"
)

// damageRig is a rig that keeps its members' configs and log lines, and whose files can be harmed.
type damageRig struct {
	*rig
	random  *rand.Rand
	configs map[cluster.MemberID]cluster.Config
	lines   *testkit.Log
}

// logged is how many of a member's lines hold a text.
func (r *damageRig) logged(id cluster.MemberID, text string) int {
	return r.lines.Count(text, fmt.Sprint(" member=", id))
}

func startDamageRig(t *testing.T, o rigOptions) *damageRig {
	t.Helper()
	seed := rand.Uint64()
	t.Logf("seed %d", seed)
	r := &damageRig{random: rand.New(rand.NewPCG(seed, 0)), configs: map[cluster.MemberID]cluster.Config{}, lines: new(testkit.Log)}
	configure := o.configure
	o.configure = func(c *cluster.Config) {
		c.Logger = slog.New(slog.NewTextHandler(io.MultiWriter(r.lines, t.Output()), nil))
		if configure != nil {
			configure(c)
		}
		r.configs[c.ID] = *c
	}
	r.rig = startRig(t, o)
	return r
}

// copyOfDisk is the disk with all that has been written, synced or not.
func (r *damageRig) copyOfDisk(disk vfs.FS) *vfs.MemFS {
	r.deadline.Reset(testDeadline)
	return disk.(*vfs.MemFS).CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: 100, RNG: r.random})
}

// filesUnder lists every file below a directory.
func (r *damageRig) filesUnder(disk vfs.FS, dir string) (paths []string) {
	r.t.Helper()
	names, err := disk.List(dir)
	require.NoError(r.t, err)
	for _, name := range slices.Sorted(slices.Values(names)) {
		path := filepath.Join(dir, name)
		if info, err := disk.Stat(path); err == nil && info.IsDir() {
			paths = append(paths, r.filesUnder(disk, path)...)
		} else if err == nil {
			paths = append(paths, path)
		}
	}
	return paths
}

func (r *damageRig) filesOf(id cluster.MemberID, suffix string) []string {
	return slices.DeleteFunc(r.filesUnder(r.disk, r.Dir(id)), func(path string) bool { return !strings.HasSuffix(path, suffix) })
}

func (r *damageRig) read(disk vfs.FS, path string) []byte {
	r.t.Helper()
	file, err := disk.Open(path)
	require.NoError(r.t, err)
	content, err := io.ReadAll(file)
	require.NoError(r.t, errors.Join(err, file.Close()))
	return content
}

func (r *damageRig) write(path string, content []byte) {
	r.t.Helper()
	require.NoError(r.t, r.disk.MkdirAll(filepath.Dir(path), 0o700))
	file, err := r.disk.Create(path, vfs.WriteCategoryUnspecified)
	require.NoError(r.t, err)
	_, err = file.Write(content)
	require.NoError(r.t, errors.Join(err, file.Close()))
}

// replace puts a directory from any disk in the place of one on the rig's.
func (r *damageRig) replace(dir string, disk vfs.FS, from string) {
	r.t.Helper()
	require.NoError(r.t, r.disk.RemoveAll(dir))
	for _, path := range r.filesUnder(disk, from) {
		r.write(dir+strings.TrimPrefix(path, from), r.read(disk, path))
	}
}

// harm changes a file, and says how.
type harm func(r *damageRig, path string) string

// someOffset avoids the zeros with which segments and WALs end, where harm would mostly do nothing.
func (r *damageRig) someOffset(content []byte) int {
	return r.random.IntN(max(len(strings.TrimRight(string(content), "\x00")), 1))
}

func flipBit(r *damageRig, path string) string {
	return flipBitAt(r.someOffset(r.read(r.disk, path)))(r, path)
}

// flipBitAt counts a negative offset from the end.
func flipBitAt(offset int) harm {
	return func(r *damageRig, path string) string {
		content, at, bit := append(r.read(r.disk, path), 0), offset, r.random.IntN(8)
		if at < 0 {
			at += len(content) - 1
		}
		file, err := r.disk.OpenReadWrite(path, vfs.WriteCategoryUnspecified)
		require.NoError(r.t, err)
		_, err = file.WriteAt([]byte{content[at] ^ 1<<bit}, int64(at))
		require.NoError(r.t, errors.Join(err, file.Sync(), file.Close()))
		return fmt.Sprintf("bit %d flips at offset %d of %s", bit, at, path)
	}
}

func cutShort(r *damageRig, path string) string {
	content := r.read(r.disk, path)
	size := r.someOffset(content)
	r.write(path, content[:size])
	return fmt.Sprintf("%s is cut to %d bytes", path, size)
}

func removeFile(r *damageRig, path string) string {
	require.NoError(r.t, r.disk.Remove(path))
	return path + " is removed"
}

// wipe gives a member a freshly formatted directory.
func (r *damageRig) wipe(members ...cluster.MemberID) {
	r.t.Helper()
	r.Stop(members...)
	for _, id := range members {
		require.NoError(r.t, r.disk.RemoveAll(r.Dir(id)))
		require.NoError(r.t, cluster.Format(rigTB{r.t, r.rig}.Context(), r.configs[id]))
	}
}

// startAndFail starts a member that must stop, at once or later, and returns why.
func (r *damageRig) startAndFail(id cluster.MemberID) error {
	r.t.Helper()
	err := r.TryRestart(id)
	if err == nil {
		err = r.Wait(id)
	}
	require.Error(r.t, err)
	return err
}

// stopAndTell stops a member that may have failed.
func (r *damageRig) stopAndTell(id cluster.MemberID) error {
	_ = r.Node(id).Close()
	return r.Wait(id)
}

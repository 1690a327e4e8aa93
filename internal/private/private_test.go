//go:build unix

package private

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type owned struct {
	fs.FileInfo
	uid  uint32
	mode fs.FileMode
}

func (o owned) Mode() fs.FileMode { return o.mode }
func (o owned) Sys() any          { return &syscall.Stat_t{Uid: o.uid} }

func TestOnlyRootMayShareASecretWithAGroup(t *testing.T) {
	for info, want := range map[owned]bool{
		{uid: 1000, mode: 0o600}: false, {uid: 1000, mode: 0o400}: false, {uid: 1000, mode: 0o640}: true, {uid: 1000, mode: 0o604}: true,
		{uid: 0, mode: 0o440}: false, {uid: 0, mode: 0o640}: false, {uid: 0, mode: 0o660}: true, {uid: 0, mode: 0o644}: true,
	} {
		assert.Equal(t, want, isExposed(info), "%+v", info)
	}
}

func modeOf(t *testing.T, path string) fs.FileMode {
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Mode().Perm()
}

func TestTheUmaskChangesNothing(t *testing.T) {
	for _, umask := range []int{0, 0o277} {
		dir := filepath.Join(t.TempDir(), "a", "b")
		created, replaced := filepath.Join(dir, "created"), filepath.Join(dir, "replaced")
		old := syscall.Umask(umask)
		errs := []error{MkdirAll(dir), Create(created, []byte("first")), Replace(replaced, nil)}
		syscall.Umask(old)
		require.Equal(t, make([]error, 3), errs)
		assert.Equal(t, []fs.FileMode{DirMode, DirMode, FileMode, FileMode},
			[]fs.FileMode{modeOf(t, filepath.Dir(dir)), modeOf(t, dir), modeOf(t, created), modeOf(t, replaced)})

		assert.ErrorIs(t, Create(created, []byte("second")), fs.ErrExist)
		text, err := Read(created, true)
		require.NoError(t, err)
		assert.Equal(t, "first", string(text))
	}
}

func TestTightenFollowsOnlyTheRootsLink(t *testing.T) {
	dir := t.TempDir()
	tree, outside, root := filepath.Join(dir, "tree"), filepath.Join(dir, "outside"), filepath.Join(dir, "root")
	for _, path := range []string{tree, outside} {
		require.NoError(t, MkdirAll(path))
		require.NoError(t, os.Chmod(path, 0o755))
	}
	require.NoError(t, os.Symlink(tree, root))
	require.NoError(t, os.Symlink(outside, filepath.Join(tree, "link")))
	for _, want := range []bool{true, false} {
		changed, err := Tighten(root, func(string) bool { return false })
		require.NoError(t, err)
		assert.Equal(t, want, changed)
	}
	assert.Equal(t, []fs.FileMode{DirMode, 0o755}, []fs.FileMode{modeOf(t, tree), modeOf(t, outside)})
}

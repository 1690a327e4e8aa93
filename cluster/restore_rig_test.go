package cluster_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/image"
)

// restoreRig is a rig whose members can be moved to other directories.
type restoreRig struct {
	*rig
	configs map[cluster.MemberID]cluster.Config
	dirs    map[cluster.MemberID]string
}

func startRestoreRig(t *testing.T, o rigOptions) *restoreRig {
	t.Helper()
	r, configure := &restoreRig{configs: map[cluster.MemberID]cluster.Config{}, dirs: map[cluster.MemberID]string{}}, o.configure
	o.configure = func(c *cluster.Config) {
		if dir := r.dirs[c.ID]; dir != "" {
			c.Dir = dir
		}
		if configure != nil {
			configure(c)
		}
		r.configs[c.ID] = *c
	}
	r.rig = startRig(t, o)
	return r
}

// files is a context in which files are those of the rig.
func (r *restoreRig) files() context.Context { return rigTB{r.t, r.rig}.Context() }

// fresh stops the members, and returns their configs with new directories, on which they start from now on.
func (r *restoreRig) fresh() (configs []cluster.Config) {
	r.Stop(r.Running()...)
	root := r.t.TempDir()
	for _, id := range r.Members() {
		config := r.configs[id]
		config.Dir = filepath.Join(root, fmt.Sprint(id))
		configs, r.dirs[id] = append(configs, config), config.Dir
	}
	return configs
}

// backup returns the path of a file that is on the real disk, and on the rig's.
func (r *restoreRig) backup() (string, client.BackupInfo) {
	r.t.Helper()
	path := filepath.Join(r.t.TempDir(), "backup")
	info, err := client.Backup(r.ctx, r.ClientConfig(), path, client.BackupOptions{})
	require.NoError(r.t, err)
	r.upload(path)
	return path, info
}

func (r *restoreRig) upload(path string) {
	r.t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(r.t, err)
	require.NoError(r.t, disk.MakeDir(r.disk, filepath.Dir(path)))
	require.NoError(r.t, disk.Replace(r.disk, path, func(w io.Writer) error { _, err := w.Write(data); return err }))
}

// restore replaces the cluster with one from a backup.
func (r *restoreRig) restore(path string, options cluster.RestoreOptions) cluster.RestoreReport {
	r.t.Helper()
	options.Nodes = r.fresh()
	report, err := cluster.Restore(r.files(), path, options)
	require.NoError(r.t, err)
	r.Restart(r.Members()...)
	r.Sync()
	return report
}

func (r *restoreRig) history() client.History { return r.Node(r.Leader()).Status().History }

// imageAt is a member's image with the cluster's name and incarnation taken out of its header.
func (r *restoreRig) imageAt(dir string, position client.Position) []byte {
	r.t.Helper()
	file, err := r.disk.Open(filepath.Join(dir, "images", fmt.Sprintf("%020d.image", position)))
	require.NoError(r.t, err)
	defer file.Close()
	in, err := image.NewReader(file)
	require.NoError(r.t, err)
	content := bytes.NewBuffer(fmt.Append(nil, in.Header.Position, in.Header.AppVersion, in.Header.Digest))
	for _, section := range []image.Section{image.Agent, image.Service} {
		require.NoError(r.t, in.Begin(section))
		_, err := io.Copy(content, in)
		require.NoError(r.t, err)
	}
	require.NoError(r.t, in.Finish())
	return content.Bytes()
}

// fingerprintTree has each file's bytes, mode and time of change.
func fingerprintTree(t *testing.T, root string) map[string]string {
	t.Helper()
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		require.NoError(t, err)
		info, err := entry.Info()
		require.NoError(t, err)
		var data []byte
		if !entry.IsDir() {
			data, err = os.ReadFile(path)
		}
		files[path] = fmt.Sprintf("%v %v %x", info.Mode(), info.ModTime(), sha256.Sum256(data))
		return err
	}))
	return files
}

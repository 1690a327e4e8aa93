package cluster_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/service"
)

// volumes puts a data directory's parts on other disks.
type volumes struct {
	// provide is given a path that does not exist yet.
	provide func(path string)
	// fail makes the volume at a path look as it does when it has not been mounted.
	fail func(path string) (mend func())
}

func (v volumes) provideAll(t *testing.T, dir string) {
	if _, err := os.Stat(dir); err == nil {
		return
	}
	require.NoError(t, os.MkdirAll(filepath.Dir(dir), 0o700))
	for _, part := range []string{"", "log", "images", "streams", "raft", "store"} {
		v.provide(filepath.Join(dir, part))
	}
}

func (v volumes) goThroughAClustersLife(t *testing.T) {
	r := startRestoreRig(t, rigOptions{realDisk: true, joiners: 1, configure: func(c *cluster.Config) { v.provideAll(t, c.Dir) }})
	r.say(r.Dial(), "publish s 20 10")
	r.snapshot()
	path := filepath.Join(t.TempDir(), "backup")
	_, err := client.Backup(r.ctx, r.ClientConfig(), path, client.BackupOptions{})
	require.NoError(t, err)

	id := r.follower()
	r.Stop(id)
	for _, part := range []string{"log", "images", "streams", "raft"} {
		mend := v.fail(filepath.Join(r.Dir(id), part))
		err := r.TryRestart(id)
		require.ErrorContains(t, err, "mount", part)
		require.NotErrorIs(t, err, disk.ErrLost, "that would have the member replaced")
		_, err = cluster.Recover(r.ctx, r.Dir(id), cluster.RestoreOptions{Nodes: []cluster.Config{{Dir: t.TempDir()}}})
		require.ErrorContains(t, err, "mount", part)
		mend()
	}
	mend := v.fail(filepath.Join(r.Dir(id), "store"))
	require.ErrorContains(t, r.TryRestart(id), "mount")
	mend()

	// The store's database is made again, beside what is not the node's.
	manifests, err := filepath.Glob(filepath.Join(r.Dir(id), "store", "MANIFEST-*"))
	require.NoError(t, err)
	require.NotEmpty(t, manifests)
	for _, manifest := range manifests {
		require.NoError(t, os.Remove(manifest))
	}
	r.Restart(id)
	require.DirExists(t, filepath.Join(r.Dir(id), "store", "lost+found"))

	r.Replace(id)
	for _, kept := range []string{"log/replaced-*/*.seg", "images/replaced-*/*.image", "streams/replaced-*/MANIFEST-*", "store/replaced-*/records"} {
		found, err := filepath.Glob(filepath.Join(r.Dir(id), kept))
		require.NoError(t, err)
		require.NotEmpty(t, found, kept)
	}
	r.Add()
	r.await("the replaced member has fetched the events", func() bool { return r.Node(id).Status().StreamHoles == 0 })

	for _, restore := range []func(cluster.RestoreOptions) (cluster.RestoreReport, error){
		func(o cluster.RestoreOptions) (cluster.RestoreReport, error) { return cluster.Restore(r.ctx, path, o) },
		func(o cluster.RestoreOptions) (cluster.RestoreReport, error) {
			return cluster.Recover(r.ctx, r.Dir(id), o)
		},
	} {
		r.Stop(r.Running()...)
		config := cluster.Config{Cluster: "restored", Dir: filepath.Join(t.TempDir(), "data")}
		v.provideAll(t, config.Dir)
		report, err := restore(cluster.RestoreOptions{Nodes: []cluster.Config{config}})
		require.NoError(t, err)
		require.EqualValues(t, 20, report.Source.Events)
		node, err := cluster.Start(r.ctx, config, func() service.ClusteredService { return &recorder{probe: new(probe)} })
		require.NoError(t, err)
		require.NoError(t, errors.Join(node.WaitApplied(r.ctx, report.Position), node.Close()))
	}
}

func TestEachPartOfADirectoryMayBeALinkToAnotherDisk(t *testing.T) {
	t.Parallel()
	volumes{
		provide: func(path string) {
			target := t.TempDir()
			require.NoError(t, errors.Join(os.Mkdir(filepath.Join(target, "lost+found"), 0o700), os.Symlink(target, path)))
		},
		fail: func(path string) func() {
			target, err := os.Readlink(path)
			require.NoError(t, errors.Join(err, os.Rename(target, target+".away")))
			return func() { require.NoError(t, os.Rename(target+".away", target)) }
		},
	}.goThroughAClustersLife(t)
}

// The nodes run as an ordinary user, on volumes such as Kubernetes gives: root owns each, and its lost+found.
func TestEachPartOfADirectoryMayBeAMountPoint(t *testing.T) {
	const inNamespace, user = "TEST_IN_MOUNT_NAMESPACE", 65534
	if os.Getenv(inNamespace) == "" {
		t.Parallel()
		child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.run=^"+t.Name()+"$")
		child.Env, child.SysProcAttr = append(os.Environ(), inNamespace+"=1"), &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
		output, err := child.CombinedOutput()
		if errors.Is(err, os.ErrPermission) {
			t.Skip("this needs the right to make a mount namespace")
		}
		require.NoError(t, err, "%s", output)
		return
	}
	asRoot := func(do func() error) {
		require.NoError(t, syscall.Seteuid(0))
		require.NoError(t, errors.Join(do(), syscall.Seteuid(user)))
	}
	require.NoError(t, syscall.Setegid(user))
	t.Setenv("TMPDIR", "/tmp")
	t.Setenv("GOTMPDIR", "")
	asRoot(func() error { return syscall.Mount("tmpfs", "/tmp", "tmpfs", 0, "") })
	parked := t.TempDir()
	// Removing the test's directories needs root, and the mounts gone.
	var mounted []string
	t.Cleanup(func() {
		require.NoError(t, syscall.Seteuid(0))
		for _, path := range slices.Backward(mounted) {
			require.NoError(t, syscall.Unmount(path, syscall.MNT_DETACH))
		}
	})
	volumes{
		provide: func(path string) {
			require.NoError(t, os.Mkdir(path, 0o700))
			asRoot(func() error {
				return errors.Join(syscall.Mount("tmpfs", path, "tmpfs", 0, "mode=2775"), os.Mkdir(filepath.Join(path, "lost+found"), 0o700))
			})
			mounted = append(mounted, path)
		},
		fail: func(path string) func() {
			asRoot(func() error { return syscall.Mount(path, parked, "", syscall.MS_MOVE, "") })
			return func() {
				names, err := disk.Private().List(path)
				require.NoError(t, err)
				require.Subset(t, []string{disk.LockName}, names, "no data is written beneath a mount point")
				asRoot(func() error { return syscall.Mount(parked, path, "", syscall.MS_MOVE, "") })
			}
		},
	}.goThroughAClustersLife(t)
}

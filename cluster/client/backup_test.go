package client

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABackupRemovesWhatKilledOnesHaveLeftAndNothingElse(t *testing.T) {
	dir := t.TempDir()
	// begin returns once a backup has made its file. It goes no further until it is stopped.
	begin := func(name string) (stop func()) {
		ctx, cancel := context.WithCancel(t.Context())
		dialled := make(chan struct{})
		note := sync.OnceFunc(func() { close(dialled) })
		config := Config{Cluster: "test", Addresses: []string{"127.0.0.1:7400"}, Dial: func(ctx context.Context, _ string) (net.Conn, error) {
			note()
			<-ctx.Done()
			return nil, ctx.Err()
		}}
		var taking sync.WaitGroup
		taking.Go(func() {
			defer note()
			_, err := Backup(ctx, config, filepath.Join(dir, name), BackupOptions{})
			assert.Error(t, err)
		})
		<-dialled
		return func() {
			cancel()
			taking.Wait()
		}
	}
	leave := func(name, content string, age time.Duration) string {
		path, then := filepath.Join(dir, name), time.Now().Add(-age)
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		require.NoError(t, os.Chtimes(path, then, then))
		return path
	}
	defer begin("running")()
	running, err := filepath.Glob(filepath.Join(dir, ".running.*.partial"))
	require.NoError(t, err)
	require.Len(t, running, 1)
	kept := []string{
		leave(filepath.Base(running[0]), "LSBACKUP", time.Hour), leave(".just-made.1.partial", "", 0),
		leave(".download.2.partial", "another program's", time.Hour), leave("monday", "LSBACKUP", time.Hour),
	}
	leave(".sunday.3.partial", "LSBACKUP and more", 0)
	leave(".saturday.4.partial", "", time.Hour)

	begin("tuesday")()
	left, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	assert.ElementsMatch(t, kept, left)
}

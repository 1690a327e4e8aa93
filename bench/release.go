package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// releaseCommit is the release that the targets are stated against.
const releaseCommit = "b0a0af2d6becb2f2514ad116bbac4fc826d0aa63"

// releaseScript runs in the root of a clone, with the commit and a directory as its arguments. The benchmark is this
// checkout's, so both builds get the same load. The nodes, the client and the exchange that it links are the release's.
// The torture and the hung disk need more than the release has, and are left out.
const releaseScript = `set -e
git cat-file -e "$1^{commit}" || { echo "if this clone is shallow, run: git fetch --unshallow"; exit 1; }
rm -rf "$2/source"
mkdir -p "$2/source"
git archive "$1" | tar -x -C "$2/source"
rm -rf "$2/source/bench"
cp -R bench "$2/source"
mkdir "$2/source/internal/testkit"
cp internal/testkit/process*.go internal/testkit/loopback.go "$2/source/internal/testkit"
cat > "$2/source/bench/torture.go" <<END
package main
import "github.com/spf13/cobra"
func serveTorture() {}
func tortureCommand() *cobra.Command { return &cobra.Command{Use: "torture"} }
END
cat > "$2/source/bench/internal/testbed/hung_disk.go" <<END
package testbed
import "github.com/cockroachdb/pebble/v2/vfs"
func hangable(vfs.FS) (vfs.FS, func()) { panic("the build against the release cannot hang a disk") }
END
GOWORK=off go build -C "$2/source" -buildvcs=false -o "$2/bench" ./bench
`

// buildRelease builds this program against the release, in dir, and returns its path.
func buildRelease(ctx context.Context, dir string) (string, error) {
	root, err := exec.CommandContext(ctx, "git", "rev-parse", "--show-toplevel").Output()
	if err != nil {
		return "", fmt.Errorf("the release is built from git history, so run this in a clone: %w", err)
	}
	build := exec.CommandContext(ctx, "sh", "-c", releaseScript, "sh", releaseCommit, dir)
	build.Dir = strings.TrimSpace(string(root))
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build release %.7s: %w\n%s", releaseCommit, err, output)
	}
	return filepath.Join(dir, "bench"), nil
}

// releaseDir is the same in every run, since the go command's cache goes by path.
func releaseDir() (string, error) {
	cache, err := os.UserCacheDir()
	return filepath.Join(cache, "lockstep", "release"), err
}

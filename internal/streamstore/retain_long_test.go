//go:build long

package streamstore

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// Each case publishes more than its directory may hold, except the last, which is about the weight of keys.
func TestAFloodStaysWithinItsDiskSpace(t *testing.T) {
	for name, c := range map[string]spaceCase{
		"one stream":             {flood{streams: 1, chunkBytes: 64 << 10}, 64 * mib, 1024 * mib, 100},
		"one stream, tiny limit": {flood{streams: 1, chunkBytes: 64 << 10}, 1 << 10, 144 * mib, 0},
		"five streams":           {flood{streams: 5, chunkBytes: 64 << 10}, 256 * mib, 512 * mib, 100},
		"many streams":           {flood{streams: 1000, chunkBytes: 4 << 10}, 16 * mib, 160 * mib, 100},
		"small chunks":           {flood{streams: 100, chunkBytes: 128}, 8 * mib, 16 * mib, 70},
	} {
		t.Run(name, func(t *testing.T) { c.run(t, vfs.Default, t.TempDir()) })
	}
}

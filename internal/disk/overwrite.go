package disk

import "time"

// A disk keeps up if it has completed a write that began within keepsUpWithin.
const keepsUpWithin = 10 * time.Millisecond

// Overwriter is a file that can write durably in one operation, during which no thread waits for the disk. The files
// that Private opens for reading and writing are such on Linux. A wrapper that embeds vfs.File hides the method, so
// none is bypassed: its user falls back on WriteAt and SyncData.
type Overwriter interface {
	// Overwrite returns true once p is durable at offset. Unlike SyncData, it does nothing for any earlier write.
	// The range must lie within the size that the file had at its last sync: ext4 blocks for a write that extends
	// a file, and before Linux 6.7 did not make the new size durable.
	//
	// If it returns false and no error, any part of p may have been written, and the caller must write and sync it in
	// the ordinary way. After an error it must not, since the kernel reports a lost write only once.
	// Once O_DIRECT has been turned off for a file, Overwrite must not be called, since it would block.
	// The kernel has finished with p when Overwrite returns.
	Overwrite(q *Queue, p []byte, offset int64) (bool, error)
}

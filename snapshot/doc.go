// Package snapshot stores a node's images, one file each, and their catalog.
//
// An image exists once it is in the catalog, which is written after the file and its directory have
// been synced. The catalog holds each file's SHA-256, so the store verifies an image without knowing
// its format. Any goroutine may call any method.
package snapshot

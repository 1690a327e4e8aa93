// Package archive is the format of an archive, and reads, checks and prunes one. docs/storage.md has the layout.
//
// An archive holds one history for each incarnation of one cluster. A history is an origin, a chain of numbered segments, and
// images. Every object is created whole, under a name that is free, and is never changed. So any number of members may write at
// once: the first to create a segment decides where it ends, and the others go on from there.
package archive

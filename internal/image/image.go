// Package image is the format of a snapshot: a magic, a version, and tagged, checksummed chunks.
//
//	"LSIMAGE" version:u8 chunk...
//	chunk = tag:u8 length:u32 crc:u32 bytes
//
// Consecutive chunks of one tag make a section, and the sections come in the order of their tags.
// Numbers are little-endian. Each CRC-32C covers the tag, the length and the bytes, and continues from
// the chunk before, so that a missing or moved chunk shows. Chunks are cut at a fixed size, so equal
// sections make equal files however they were written.
package image

import (
	"hash/crc32"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

const (
	magic       = "LSIMAGE"
	version     = 1
	chunkHeader = 9
	chunkBytes  = 256 << 10
	// firstBuffer is small because servicetest writes and reads small images at every step.
	firstBuffer = 1 << 10
)

// Section is a chunk's tag.
type Section uint8

// The sections.
const (
	header Section = iota + 1
	// Agent holds the framework's replicated state.
	Agent
	// Service holds what OnTakeSnapshot wrote.
	Service
	end Section = 0xFF
)

// Header says whose image this is.
type Header struct {
	Cluster    ids.Cluster
	Position   lockstep.Position
	AppVersion uint32
	// Digest sums up the service's output so far.
	Digest uint64
}

// headerFields is the header section, less the cluster's name, which follows it.
type headerFields struct {
	Incarnation lockstep.Incarnation
	Position    lockstep.Position
	AppVersion  uint32
	Digest      uint64
}

func checksum(previous uint32, chunk []byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli)
	return crc32.Update(crc32.Update(previous, table, chunk[:5]), table, chunk[chunkHeader:])
}

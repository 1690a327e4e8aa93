package main

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"
	"unsafe"
)

const (
	floorName     = "floor"
	floorSettings = "no Raft, framing or checksum; the leader sends what it has read, writes it, and echoes it once one follower has written it too; " +
		"each write is synced, in a file written beforehand, with O_DIRECT on Linux; one write at a time, so it is a floor for latency and no ceiling for throughput"

	blockBytes    = 4 << 10
	maxWriteBytes = 1 << 20
	ringBytes     = 32 << 20
)

// runFloor is the least that a replicated log must do. Member 0 leads for good.
func runFloor(id int, dir string, addresses []string, front net.Listener) error {
	log, err := openRing(filepath.Join(dir, "log"))
	if err != nil {
		return err
	}
	if id == 0 {
		return lead(log, addresses[1:], front)
	}
	listener, err := net.Listen("tcp", addresses[id])
	if err != nil {
		return err
	}
	fmt.Println("ready")
	leader, err := listener.Accept()
	if err != nil {
		return err
	}
	return follow(log, leader)
}

func lead(log *ring, addresses []string, front net.Listener) error {
	fmt.Println("ready")
	// The client comes only when every member is ready, so the followers are listening by then.
	client, err := front.Accept()
	if err != nil {
		return err
	}
	var followers []io.ReadWriter
	for _, address := range addresses {
		follower, err := net.DialTimeout("tcp", address, time.Minute)
		if err != nil {
			return err
		}
		followers = append(followers, follower)
	}
	if _, err := client.Write([]byte{leading}); err != nil {
		return err
	}
	return replicate(log, client, followers)
}

// ack is how many bytes a follower has synced, or why it will sync no more.
type ack struct {
	synced uint64
	err    error
}

// replicate echoes the client's bytes once this member and one follower have synced them.
func replicate(log *ring, client io.ReadWriter, followers []io.ReadWriter) error {
	acks := make(chan ack, 1024)
	for _, follower := range followers {
		go readAcks(follower, acks)
	}
	for sent, committed := uint64(0), uint64(0); ; {
		n, err := client.Read(log.buffer)
		if err != nil {
			return err
		}
		sent += uint64(n)
		for _, follower := range followers {
			if _, err := follower.Write(log.buffer[:n]); err != nil {
				return err
			}
		}
		if err := log.write(n); err != nil {
			return err
		}
		for committed < sent {
			a := <-acks
			if a.err != nil {
				return a.err
			}
			committed = max(committed, a.synced)
		}
		if _, err := client.Write(log.buffer[:n]); err != nil {
			return err
		}
	}
}

func readAcks(follower io.Reader, acks chan<- ack) {
	var synced [8]byte
	for err := error(nil); err == nil; {
		_, err = io.ReadFull(follower, synced[:])
		acks <- ack{binary.LittleEndian.Uint64(synced[:]), err}
	}
}

func follow(log *ring, leader io.ReadWriter) error {
	var encoded [8]byte
	for synced := uint64(0); ; {
		n, err := leader.Read(log.buffer)
		if err != nil {
			return err
		}
		if err := log.write(n); err != nil {
			return err
		}
		synced += uint64(n)
		if _, err := leader.Write(binary.LittleEndian.AppendUint64(encoded[:0], synced)); err != nil {
			return err
		}
	}
}

// ring is a file that is overwritten in place, as a recycled segment is, so a sync has no metadata to write.
type ring struct {
	file *os.File
	// buffer is aligned for O_DIRECT.
	buffer []byte
	at     int64
}

func openRing(path string) (*ring, error) {
	file, err := openUncached(path)
	if err != nil {
		return nil, err
	}
	buffer := make([]byte, maxWriteBytes+blockBytes)
	r := &ring{file: file, buffer: buffer[-uintptr(unsafe.Pointer(&buffer[0]))%blockBytes:][:maxWriteBytes]}
	for range ringBytes / maxWriteBytes {
		if err := r.write(maxWriteBytes); err != nil {
			return nil, err
		}
	}
	return r, file.Sync()
}

// write makes the first n bytes of the buffer durable, in whole blocks.
func (r *ring) write(n int) error {
	size := int64(n+blockBytes-1) / blockBytes * blockBytes
	if r.at+size > ringBytes {
		r.at = 0
	}
	if _, err := r.file.WriteAt(r.buffer[:size], r.at); err != nil {
		return err
	}
	r.at += size
	return syncData(r.file)
}

package main

import (
	"bytes"
	"io"
	"net"
	"os"
	"path/filepath"
	"testing"
)

// A follower whose ack is lost leaves the other to decide, so an echo shows that the other has written.
func TestTheFloorEchoesWhatTwoMembersHaveWritten(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	paths := []string{filepath.Join(t.TempDir(), "leader"), filepath.Join(t.TempDir(), "follower")}
	var logs []*ring
	for _, path := range paths {
		log, err := openRing(path)
		check(err)
		defer log.file.Close()
		logs = append(logs, log)
	}
	client, front := net.Pipe()
	toFollower, follower := net.Pipe()
	toSilent, silent := net.Pipe()
	defer client.Close()
	defer follower.Close()
	defer silent.Close()
	go func() { _, _ = io.Copy(io.Discard, silent) }()
	go func() { _ = follow(logs[1], follower) }()
	go func() { _ = replicate(logs[0], front, []io.ReadWriter{toSilent, toFollower}) }()

	for i, message := range [][]byte{[]byte("first"), []byte("second")} {
		_, err := client.Write(message)
		check(err)
		echo := make([]byte, len(message))
		_, err = io.ReadFull(client, echo)
		check(err)
		if !bytes.Equal(echo, message) {
			t.Fatalf("got %q for %q", echo, message)
		}
		for _, path := range paths {
			written, err := os.ReadFile(path)
			check(err)
			if !bytes.HasPrefix(written[i*blockBytes:], message) {
				t.Fatalf("%q was echoed, but is not in %s", message, path)
			}
		}
	}
}

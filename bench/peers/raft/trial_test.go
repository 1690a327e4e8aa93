package main

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"
)

// echoThrough connects to a server that passes each read through alter and sends it back.
func echoThrough(t *testing.T, alter func([]byte)) *connection {
	near, far := net.Pipe()
	t.Cleanup(func() { _ = near.Close() })
	go func() {
		for buffer := make([]byte, 10*(headerBytes+64)); ; {
			n, err := io.ReadAtLeast(far, buffer, 1)
			if err != nil {
				return
			}
			alter(buffer[:n])
			_, _ = far.Write(buffer[:n])
		}
	}()
	return newConnection(near)
}

func TestOpenLoopAccountsForMessagesItCouldNotSend(t *testing.T) {
	conn := echoThrough(t, func([]byte) { time.Sleep(100 * time.Microsecond) })
	r, err := trial{payloadBytes: 64, rate: 10_000_000, warmup: 10 * time.Millisecond, duration: 20 * time.Millisecond}.run(conn)
	if err != nil {
		t.Fatal(err)
	}
	var recorded int64
	for _, bucket := range r.Latency {
		recorded += bucket[1]
	}
	if recorded != 200_000 || conn.sent >= 200_000 {
		t.Errorf("%d latencies for %d sent, want 200000 for fewer", recorded, conn.sent)
	}
}

func TestAWrongReplyFailsTheTrial(t *testing.T) {
	for want, offset := range map[string]int{"got reply 1, want 0": headerBytes, "differs": headerBytes + 63} {
		conn := echoThrough(t, func(frame []byte) { frame[offset] ^= 1 })
		_, err := trial{payloadBytes: 64, inFlight: 1, duration: time.Minute}.run(conn)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

package transport

import (
	"bufio"
	"context"
	"errors"
	"net"

	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

// readBuffer takes a run of small frames in one read. Larger data bypasses it.
const readBuffer = 16 << 10

func (t *Transport) accept() {
	accept.Loop(t.ctx, accept.GuardDescriptors(t.config.Listener, accept.Peer, t.config.Logger), t.config.Logger, func(conn net.Conn) {
		stranger := t.gate.Enter(conn)
		if stranger == nil || stranger.Displaced {
			t.complaints.Log(t.config.Logger, "the peer port turns connections away, since max_unauthenticated is reached", "latest", conn.RemoteAddr().String())
		}
		if stranger == nil {
			return
		}
		t.running.Go(func() {
			defer conn.Close()
			defer func() { _ = stranger.Leave() }()
			defer context.AfterFunc(t.ctx, func() { _ = conn.Close() })()
			switch err := t.receive(stranger); {
			case errors.Is(err, errBadFrame):
				t.config.Logger.Warn("closed a peer's connection", "from", conn.RemoteAddr().String(), "error", err)
			case errors.Is(err, pki.ErrUntrusted), errors.As(err, new(refusal)):
				t.complaints.Log(t.config.Logger, "refused a peer", "from", conn.RemoteAddr().String(), "reason", err.Error())
			}
		})
	})
}

func (t *Transport) receive(stranger *accept.Stranger) error {
	conn, peer, err := t.admit(stranger)
	if err == nil && peer.isGuest() {
		return t.serveGuest(conn, peer.From)
	}
	if err == nil {
		err = t.vet(conn, peer.From, false)
	}
	if err != nil {
		return err
	}
	t.countConnection(peer.From, 1)
	defer t.countConnection(peer.From, -1)
	if peer.Stream == callStream {
		return t.config.Calls.Serve(t.ctx, conn, peer.From)
	}
	t.inbound.Add(1)
	defer t.inbound.Add(-1)
	frames := &frameReader{from: bufio.NewReaderSize(conn, readBuffer)}
	for t.ctx.Err() == nil && err == nil {
		if peer.Stream == snapshotStream {
			err = t.receiveChunk(frames, peer)
		} else {
			err = t.receiveMessages(frames, peer)
		}
	}
	return err
}

func (t *Transport) receiveMessages(frames *frameReader, peer hello) error {
	batch, err := frames.readMessages()
	if err != nil {
		return err
	}
	for i := range batch.Requests {
		if err := checkMessage(&batch.Requests[i], peer); err != nil {
			return err
		}
	}
	t.raft.OnMessages(batch)
	return nil
}

func (t *Transport) receiveChunk(frames *frameReader, peer hello) error {
	chunk, err := frames.readChunk()
	if err == nil {
		err = checkChunk(&chunk, peer)
	}
	if err == nil && !t.raft.OnChunk(chunk) {
		return errors.New("the snapshot is not wanted")
	}
	return err
}

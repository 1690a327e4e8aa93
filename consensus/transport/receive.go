package transport

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/socket"
)

// readBuffer takes a run of small frames in one read. Larger data bypasses it.
const readBuffer = 16 << 10

func (t *Transport) accept() {
	accept.Loop(t.ctx, accept.GuardDescriptors(t.config.Listener, accept.Peer, t.config.Logger), t.config.Logger, func(conn net.Conn) {
		stranger := t.gate.Enter(socket.Wrap(conn))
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
	if err == nil && !peer.isGuest() {
		err = t.vet(conn, peer.From, false)
	}
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	t.cutWhenUntrusted(ctx, conn, peer.From.Member(), func() { _ = stranger.Close() })
	conn, stop := t.keepAlive(conn)
	defer stop()
	if peer.isGuest() {
		return t.serveGuest(conn, peer.From)
	}
	t.countConnection(peer.From, 1)
	defer t.countConnection(peer.From, -1)
	if peer.Stream == callStream {
		return t.config.Calls.Serve(t.ctx, conn, peer.From)
	}
	defer t.hangUps.track(peer.From)()
	t.inbound.Add(1)
	defer t.inbound.Add(-1)
	frames := &frameReader{from: bufio.NewReaderSize(conn, readBuffer)}
	return readWithRelief(func() (func(), error) { return t.receiveFrame(frames, peer) })
}

func (t *Transport) receiveFrame(frames *frameReader, peer hello) (work func(), err error) {
	frame, err := frames.readMessages()
	if err = cmp.Or(t.ctx.Err(), err); err != nil {
		return nil, err
	}
	for i := range frame.Messages {
		if err := checkMessage(&frame.Messages[i], peer); err != nil {
			return nil, err
		}
	}
	if work, err = t.raft.OnFrame(peer.From, frame); err != nil {
		return nil, fmt.Errorf("%w: %w", errBadFrame, err)
	}
	return work, nil
}

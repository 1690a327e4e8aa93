package client

import (
	"context"
	"io"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

const plenty = math.MaxInt64

func TestAResumeSendsAgainOnlyWhatWasNotApplied(t *testing.T) {
	s, n, first := connected(t, plenty)
	send(t, s, "a", "b", "c")
	first.messages(3)
	first.say(first.Egress(wire.Egress{Replies: replies(1, reply{1, "A"}), Applied: 1, LastReply: 1}))
	assert.Equal(t, Reply{Number: 1, Cause: 1, Payload: []byte("A")}, receive(t, s))
	require.NoError(t, first.conn.Close())

	second := n.accept()
	assert.Equal(t, wire.Connect{Session: 1, Token: first.hello.Token, Connection: first.hello.Connection + 1, Received: 1, FirstReply: 2}, second.hello)
	second.welcome(2, plenty)
	assert.Equal(t, map[uint64]string{3: "c"}, second.messages(3))
	second.say(second.Egress(wire.Egress{Replies: replies(2, reply{2, "B"}), Applied: 3, LastReply: 2}))
	require.NoError(t, s.Flush(t.Context()))
	assert.Equal(t, "B", string(receive(t, s).Payload))
}

func TestDialFollowsAChainOfRedirectsWithOneToken(t *testing.T) {
	a, b, c := newNode(t), newNode(t), newNode(t)
	dialed := startDial(t, Config{Addresses: []string{a.address()}})
	first := a.accept()
	first.say(first.Redirect(""))
	for _, hop := range [][2]*node{{a, b}, {b, a}, {a, c}} {
		p := hop[0].accept()
		p.say(p.Redirect(hop[1].address()))
	}
	last := c.accept()
	assert.Equal(t, first.hello.Token, last.hello.Token)
	last.welcome(0, 0)
	_, err := dialed()
	assert.NoError(t, err)
}

func TestDialReportsARefusalAndGivesUpOnNobody(t *testing.T) {
	n := newNode(t)
	dialed := startDial(t, Config{Addresses: []string{n.address()}})
	for range 2 { // the first refusal could be a stale address's
		p := n.accept()
		p.say(p.Refused(wire.Refused{Code: schema.RefusalWrongCluster, Text: "two\nlines"}))
	}
	_, err := dialed()
	assert.ErrorIs(t, err, ErrRefused)
	assert.ErrorContains(t, err, `"two\nlines"`)

	dialed = startDial(t, Config{Addresses: []string{n.address()}, ReconnectTimeout: time.Nanosecond})
	require.NoError(t, n.accept().conn.Close())
	_, err = dialed()
	assert.ErrorIs(t, err, ErrUnavailable)
}

func TestWithoutCreditMessagesWaitAndThenSendDoes(t *testing.T) {
	s, _, p := connected(t, 0)
	_, err := s.TrySend(make([]byte, 1<<20+1))
	require.ErrorIs(t, err, ErrTooLarge)
	big := strings.Repeat("x", 1<<20)
	send(t, s, big, big)
	_, err = s.TrySend(nil)
	require.ErrorIs(t, err, ErrBackPressure)
	blocked := inBackground(func() (uint64, error) { return s.Send(t.Context(), []byte("third")) })

	p.say(p.Egress(wire.Egress{Credit: 1}))
	assert.Len(t, p.messages(1), 1, "any credit starts a run, and the message that passes it ends it")
	p.say(p.Egress(wire.Egress{Applied: 1, Credit: plenty}))
	number, err := blocked()
	require.NoError(t, err)
	assert.EqualValues(t, 3, number)
	assert.Equal(t, "third", p.messages(3)[3])
}

func TestMessagesThatTheLeaderHasTakenLeaveRoomForMore(t *testing.T) {
	s, _, p := connected(t, 3<<20)
	big := strings.Repeat("x", 1<<20)
	for number := range uint64(3) {
		send(t, s, big)
		p.messages(number + 1)
	}
	send(t, s, big, big)
	_, err := s.TrySend(nil)
	require.ErrorIs(t, err, ErrBackPressure)
}

func TestCreditForRepliesComesOnlyAsTheyAreReceived(t *testing.T) {
	s, _, p := connected(t, plenty)
	require.EqualValues(t, receiveWindow, p.ingress().Credit)
	send(t, s, "a")
	p.messages(1)
	big := replies(1, reply{1, strings.Repeat("x", receiveWindow/2)})
	p.say(p.Egress(wire.Egress{Replies: big, Applied: 1, LastReply: 1}))
	require.NoError(t, s.Flush(t.Context()))
	send(t, s, "b")
	in := p.ingress()
	assert.EqualValues(t, 1, in.Received)
	assert.EqualValues(t, receiveWindow, in.Credit)

	receive(t, s)
	assert.EqualValues(t, receiveWindow+len(big.Bytes), p.ingress().Credit)
}

func TestCallGetsItsOwnRepliesAndReceiveTheRest(t *testing.T) {
	s, _, p := connected(t, plenty)
	call := func(number uint64) func() ([][]byte, error) {
		defer p.messages(number)
		return inBackground(func() ([][]byte, error) { return s.Call(t.Context(), []byte("call")) })
	}
	several := call(1)
	send(t, s, "plain")
	none, last := call(3), call(4)

	p.say(p.Egress(wire.Egress{Replies: replies(1, reply{0, "news"}, reply{1, "one"}), Applied: 4, LastReply: 6}))
	p.say(p.Egress(wire.Egress{Replies: replies(3, reply{1, "two"}, reply{2, "for plain"}), Applied: 4, LastReply: 6}))
	got, err := several()
	require.NoError(t, err)
	assert.Equal(t, [][]byte{[]byte("one"), []byte("two")}, got)

	p.say(p.Egress(wire.Egress{Replies: replies(5, reply{0, "more news"}, reply{4, "four"}), Applied: 4, LastReply: 9}))
	got, err = none()
	require.NoError(t, err)
	assert.Empty(t, got)
	got, err = last()
	require.NoError(t, err)
	assert.Equal(t, [][]byte{[]byte("four")}, got)

	batch, err := s.ReceiveBatch(t.Context(), make([]Reply, 0, 10))
	require.NoError(t, err)
	assert.Equal(t, []Reply{{1, 0, []byte("news")}, {4, 2, []byte("for plain")}, {5, 0, []byte("more news")}}, batch)
}

func TestACancelledCallLeavesItsRepliesToReceive(t *testing.T) {
	s, _, p := connected(t, plenty)
	ctx, cancel := context.WithCancel(t.Context())
	called := inBackground(func() ([][]byte, error) { return s.Call(ctx, []byte("call")) })
	p.messages(1)
	p.say(p.Egress(wire.Egress{Replies: replies(1, reply{1, "one"}), Applied: 1, LastReply: 2}))
	require.NoError(t, s.Flush(t.Context()))
	cancel()
	_, err := called()
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, ErrPending)

	p.say(p.Egress(wire.Egress{Replies: replies(2, reply{1, "two"}), Applied: 1, LastReply: 2}))
	assert.Equal(t, Reply{1, 1, []byte("one")}, receive(t, s))
	assert.Equal(t, Reply{2, 1, []byte("two")}, receive(t, s))
}

func TestAPayloadFromReceiveIsTheCallersAndOneFromABatchLastsUntilTheNextReceive(t *testing.T) {
	s, _, p := connected(t, plenty)
	number := uint64(0)
	deliver := func(payload string) {
		number++
		send(t, s, "m")
		p.messages(number)
		p.say(p.Egress(wire.Egress{Replies: replies(number, reply{0, payload}), Applied: number, LastReply: number}))
		require.NoError(t, s.Flush(t.Context()))
	}
	deliver("kept")
	kept := receive(t, s)
	for range 4 {
		deliver("lent")
		lent, err := s.ReceiveBatch(t.Context(), nil)
		require.NoError(t, err)
		deliver("next")
		assert.Equal(t, "lent", string(lent[0].Payload))
		receive(t, s)
	}
	assert.Equal(t, "kept", string(kept.Payload))
}

func TestCloseFlushesAndKeepsEveryReply(t *testing.T) {
	s, _, p := connected(t, plenty)
	send(t, s, "a")
	p.messages(1)
	closed := inBackground(func() (any, error) { return nil, s.Close(t.Context()) })
	for p.ingress().Credit != closeWindow { //nolint:revive // reading is all that there is to do
	}
	p.say(p.Egress(wire.Egress{Applied: 1, LastReply: 1}))
	p.await(schema.BodyClose)
	p.say(p.Closed(wire.Closed{Reason: CloseReason{Cause: ClosedByClient}, Applied: 1, LastReply: 1}))
	p.say(p.Egress(wire.Egress{Replies: replies(1, reply{1, "A"}), Applied: 1, LastReply: 1}))
	p.await(schema.BodyRelease)
	require.NoError(t, p.conn.Close())
	_, err := closed()
	require.NoError(t, err)

	assert.Equal(t, "A", string(receive(t, s).Payload))
	_, err = s.Receive(t.Context())
	assert.Equal(t, &ClosedError{Reason: CloseReason{Cause: ClosedByClient}, Applied: 1}, err)
	assert.ErrorIs(t, err, io.EOF)
	_, err = s.Send(t.Context(), nil)
	assert.ErrorIs(t, err, ErrClosed)
}

func TestAClosingClientThatDoesNotReceiveHoldsABoundedAmount(t *testing.T) {
	const flood = 100 << 20
	c := &connection{ackBytes: plenty}
	s := &Session{connection: c, closing: true}
	large := replies(1, reply{0, strings.Repeat("x", 1<<20)})
	// sendGranted plays a leader that sends all that it has credit for, up to a reply.
	sendGranted := func(last uint64) {
		for s.nextFrame(c, new(wire.Encoder), true); c.arrived < c.granted && s.received < last; s.nextFrame(c, new(wire.Encoder), true) {
			large.First = s.received + 1
			require.NoError(t, s.onEgress(c, wire.Egress{Replies: large, LastReply: last}))
		}
	}
	s.nextFrame(c, new(wire.Encoder), true) // the Close frame
	sendGranted(flood >> 20)
	require.Less(t, s.inbox.size, flood, "the service may go on offering for ever")

	// Once the cluster has closed the session, what is left is finite, and Close needs all of it.
	last := s.received + 5
	require.NoError(t, s.onClosed(c, wire.Closed{Reason: CloseReason{Cause: ClosedByClient}, LastReply: last}))
	sendGranted(last)
	assert.True(t, s.isOver())
}

func TestAnExpiredSessionNamesTheMessagesOfUnknownOutcome(t *testing.T) {
	s, n, p := connected(t, 15)
	send(t, s, "a", "b", "c", "beyond the credit, so never sent")
	p.messages(3)
	p.say(p.Egress(wire.Egress{Applied: 1}))
	require.NoError(t, p.conn.(interface{ CloseWrite() error }).CloseWrite())
	p = n.accept()
	p.say(p.Refused(wire.Refused{Code: schema.RefusalUnknownSession}))

	err := s.Flush(t.Context())
	assert.Equal(t, &ClosedError{Reason: CloseReason{Cause: Expired}, Applied: 1, Unknown: 2, RepliesLost: true}, err)
	assert.EqualError(t, err, "the session is closed: expired; 1 messages were applied, and the outcome of messages 2 to 3 is unknown; replies may have been lost")
	assert.NotErrorIs(t, err, io.EOF)
	assert.Equal(t, err, s.Close(t.Context()))
}

func TestAGapInTheRepliesEndsTheSessionInsteadOfPassing(t *testing.T) {
	s, _, p := connected(t, plenty)
	p.say(p.Egress(wire.Egress{Replies: replies(2, reply{0, "after a gap"}), LastReply: 2}))
	_, err := s.Receive(t.Context())
	assert.ErrorIs(t, err, ErrClosed)
	assert.ErrorContains(t, err, "starts at reply 2, where 1 is next")
}

func TestDialGivesUpOnALeaderThatOnlyEverSendsKeepalives(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	dialed := startDial(t, Config{Addresses: []string{n.address()}, ReconnectTimeout: time.Millisecond})
	p := n.accept()
	keepalives := time.NewTicker(10 * time.Millisecond)
	defer keepalives.Stop()
	var err error
	for ; err == nil; <-keepalives.C {
		_, err = p.conn.Write(p.Egress(wire.Egress{}))
	}
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	_, err = dialed()
	require.ErrorIs(t, err, ErrUnavailable)
}

func TestASendThatWaitsGoesOnOnceTheMessagesBeforeItAreWritten(t *testing.T) {
	s, _, p := connected(t, 0)
	message := make([]byte, 50)
	var err error
	for err == nil {
		_, err = s.TrySend(message)
	}
	require.ErrorIs(t, err, ErrBackPressure)
	sent := make(chan error)
	go func() {
		_, err := s.Send(t.Context(), message)
		sent <- err
	}()
	require.Eventually(t, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.applied.waiting) > 0
	}, time.Minute, time.Millisecond)
	p.say(p.Egress(wire.Egress{Credit: 1 << 10}))
	select {
	case err := <-sent:
		require.NoError(t, err)
	case <-time.After(time.Minute):
		t.Fatal("it still waits")
	}
}

func TestAMessageThatIsSentWithoutAConnectionIsKnownNotToBeApplied(t *testing.T) {
	s, n, p := connected(t, plenty)
	send(t, s, "a")
	p.messages(1)
	require.NoError(t, p.conn.Close())
	n.accept()
	send(t, s, "b")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var closed *ClosedError
	require.ErrorAs(t, s.Close(ctx), &closed)
	assert.EqualValues(t, 1, closed.Unknown)
}

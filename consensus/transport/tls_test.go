package transport

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/consensus/members"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

// secureEnd claims to be a member, and shows the certificate of a holder. Whomever it dials, it reaches peer.
func secureEnd(t *testing.T, dir string, member lockstep.MemberID, holder pki.Identity, peer *end) *end {
	logger := slog.New(slog.DiscardHandler)
	keys, err := pki.Load(pki.FilesIn(dir, holder), pki.Identity{Cluster: testCluster.Name}, logger)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	e := &end{messages: make(chan Frame, 100), Transport: New(Config{
		Cluster: testCluster, Member: member, Roster: members.NewRoster(map[lockstep.MemberID]members.Address{1: {Peer: "a"}, 2: {Peer: "b"}, 3: {Peer: "c"}}), Listener: listener, Keys: keys, Logger: logger,
		Dial: func(ctx context.Context, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", *peer.address())
		},
	})}
	e.attach(nil)
	e.Serve()
	t.Cleanup(func() { assert.NoError(t, e.Close()) })
	return e
}

// patientDial outlasts a machine too busy for a handshake within its timeout.
func (e *end) patientDial(t *testing.T, s stream) (o *outbound, err error) {
	for t.Context().Err() == nil {
		o, err = e.dial(2, s)
		if !isTimeout(err) {
			break
		}
	}
	return o, err
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

func TestAMemberIsWhoItsCertificateSays(t *testing.T) {
	dir := t.TempDir()
	authority, err := pki.NewAuthority(dir, testCluster.Name)
	require.NoError(t, err)
	member := func(id lockstep.MemberID) pki.Identity { return pki.MemberIdentity(testCluster.Name, id) }
	client := pki.Identity{Cluster: testCluster.Name, Role: pki.Client, Name: "1"}
	for _, holder := range []pki.Identity{member(1), member(2), member(3), member(4), client} {
		_, err := authority.Issue(holder, time.Hour)
		require.NoError(t, err)
	}
	two := secureEnd(t, dir, 2, member(2), nil)

	for name, c := range map[string]struct {
		from *end
		want error
	}{
		"member 3 as member 1":         {secureEnd(t, dir, 1, member(3), two), refusal{badCertificate}},
		"a client as member 1":         {secureEnd(t, dir, 1, client, two), refusal{badCertificate}},
		"a member that is not listed":  {secureEnd(t, dir, 4, member(4), two), refusal{notMember}},
		"member 3 at the address of 2": {secureEnd(t, dir, 1, member(1), secureEnd(t, dir, 2, member(3), nil)), pki.ErrUntrusted},
	} {
		for _, s := range []stream{messageStream, callStream} {
			_, err := c.from.patientDial(t, s)
			assert.ErrorIs(t, err, c.want, name)
		}
	}

	// What is sent is from member 1, so it arrives from that one only.
	for _, id := range []lockstep.MemberID{3, 1} {
		from := secureEnd(t, dir, id, member(id), two)
		messages, err := from.patientDial(t, messageStream)
		require.NoError(t, err)
		require.NoError(t, messages.send(messages.frames.messages(testFrame())))
		if id == 3 {
			<-messages.ctx.Done()
			require.Empty(t, two.messages)
		}
	}
	assert.Equal(t, testFrame(), <-two.messages)
}

func TestARemovedMemberIsCutAndRefusedAtEitherEnd(t *testing.T) {
	for name, dialler := range map[string]bool{"by the end that dials": true, "by the end that accepts": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			authority, err := pki.NewAuthority(dir, testCluster.Name)
			require.NoError(t, err)
			for _, id := range []lockstep.MemberID{1, 2} {
				_, err := authority.Issue(pki.MemberIdentity(testCluster.Name, id), time.Hour)
				require.NoError(t, err)
			}
			two := secureEnd(t, dir, 2, pki.MemberIdentity(testCluster.Name, 2), nil)
			one := secureEnd(t, dir, 1, pki.MemberIdentity(testCluster.Name, 1), two)
			judge, want := two, error(refusal{removedMember})
			if dialler {
				judge, want = one, pki.ErrRemoved
			}
			var removed atomic.Bool
			judge.config.Keys.RefuseRemoved(func(lockstep.MemberID) bool { return removed.Load() })
			open, err := one.patientDial(t, messageStream)
			require.NoError(t, err)

			removed.Store(true)
			testkit.Await(t, "the connection is cut", func() bool { return open.ctx.Err() != nil })
			for _, s := range []stream{messageStream, callStream} {
				_, err := one.patientDial(t, s)
				assert.ErrorIs(t, err, want)
			}
			if dialler {
				_, err := one.patientDial(t, guestStream)
				assert.ErrorIs(t, err, want, "not even an inquiry goes to it")
			}
		})
	}
}

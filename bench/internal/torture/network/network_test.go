package network

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

var (
	member  = []client.MemberID{1}
	clients = []client.MemberID{Clients}
)

// connect gives both ends of a client's connection to member 1.
func connect(t *testing.T) (n *Network, near, far net.Conn) {
	n = New()
	t.Cleanup(n.Close)
	accepted := make(chan net.Conn, 1)
	n.Attach(1, func(bool) (net.Conn, error) {
		ours, theirs := net.Pipe()
		accepted <- theirs
		return ours, nil
	})
	near, theirs := net.Pipe()
	go n.Carry(Link{From: Clients, To: 1}, theirs)
	far = <-accepted
	pass(t, near, far, "hello")
	return n, near, far
}

func write(t *testing.T, to net.Conn, text string) {
	_, err := io.WriteString(to, text)
	require.NoError(t, err)
}

func pass(t *testing.T, from, to net.Conn, text string) {
	write(t, from, text)
	got := make([]byte, len(text))
	_, err := io.ReadFull(to, got)
	require.NoError(t, err)
	require.Equal(t, text, string(got))
}

func rest(from net.Conn) string {
	data, _ := io.ReadAll(from)
	return string(data)
}

func TestHeldBytesAreLostInACutAndTheOtherDirectionWorks(t *testing.T) {
	n, near, far := connect(t)
	n.Impose(Rule{Match: Between(clients, member), Hold: true})
	write(t, near, "held")
	pass(t, far, near, "an answer")

	n.Cut(Around(clients, member))
	require.Empty(t, rest(far))
}

func TestHeldBytesOutliveAStrandedDialler(t *testing.T) {
	n, near, far := connect(t)
	lift := n.Impose(Rule{Match: Between(clients, member), Hold: true})
	write(t, near, "late")
	n.Strand(Between(clients, member))
	require.Empty(t, rest(near))

	lift()
	require.Equal(t, "late", rest(far))
}

func TestARefusingLinkEndsOldConnectionsAndNew(t *testing.T) {
	n, near, _ := connect(t)
	n.Impose(Rule{Match: Between(clients, member), Refuse: true})
	require.Empty(t, rest(near))

	near, theirs := net.Pipe()
	n.Carry(Link{From: Clients, To: 1}, theirs)
	require.Empty(t, rest(near))
}

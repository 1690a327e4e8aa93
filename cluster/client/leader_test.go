package client

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestASessionGoesStraightToTheSuccessorThatItsLeaderNames(t *testing.T) {
	s, _, old := connected(t, 1<<20)
	send(t, s, "unapplied")
	old.messages(1)

	// The client knows no other way to this node, and the old one would leave it waiting.
	successor := newNode(t)
	old.say(old.Redirect(successor.address()))
	p := successor.accept()
	require.Equal(t, s.ID(), p.hello.Session)
	p.welcome(0, 1<<20)
	require.Equal(t, map[uint64]string{1: "unapplied"}, p.messages(1))
}

package client

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/internal/schema"
)

func TestOnlyAShutdownIsNotRepeatedWhenItsLeaderGoesAway(t *testing.T) {
	n := newNode(t)
	loseLeader := func(request func(context.Context, Config) (Position, error)) func() (Position, error) {
		result := inBackground(func() (Position, error) { return request(t.Context(), Config{Addresses: []string{n.address()}}) })
		require.NoError(t, n.answer().conn.Close(), "a node that had not taken it")
		p := n.answer()
		p.await(schema.BodyAdmin)
		p.say(p.Admin(nil))
		require.Empty(t, p.await(schema.BodyAdmin).Admin(), "the confirmation")
		require.NoError(t, p.conn.Close())
		return result
	}

	_, err := loseLeader(Shutdown)()
	assert.ErrorContains(t, err, "its outcome is unknown")

	suspended := loseLeader(Suspend)
	p := n.answer()
	p.say(p.Admin([]byte(`{"result": {"position": 7}}`)))
	position, err := suspended()
	require.NoError(t, err)
	assert.EqualValues(t, 7, position)
}

package members

import (
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

// claimLife is how long a claim stands. Its node repeats it far more often.
const claimLife = 2 * time.Second

// Claim is a running node's request to take up an invitation.
type Claim struct {
	Replica ids.Replica
	Address Address
	at      time.Time
}

func (c Claim) stands() bool { return time.Since(c.at) < claimLife }

// claims has the latest for each open invitation.
type claims struct {
	mu     sync.Mutex
	latest map[ids.Replica]Claim
}

// ClaimOf returns the claim on an invitation, if a node has just made one.
func (m *Members) ClaimOf(invitation ids.Replica) (Claim, bool) {
	m.claims.mu.Lock()
	defer m.claims.mu.Unlock()
	claim, found := m.claims.latest[invitation]
	return claim, found && claim.stands()
}

func (c *claims) add(invitation, by ids.Replica, address Address) error {
	_, clientErr := settings.CheckAddress("client_address", address.Client)
	_, peerErr := settings.CheckAddress("peer_address", address.Peer)
	if err := errors.Join(clientErr, peerErr); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest == nil {
		c.latest = map[ids.Replica]Claim{}
	}
	maps.DeleteFunc(c.latest, func(_ ids.Replica, earlier Claim) bool { return !earlier.stands() })
	c.latest[invitation] = Claim{Replica: by, Address: address, at: time.Now()}
	return nil
}

package consensus

import (
	"encoding/binary"
	"io"

	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/schema"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// serveActivate asks the voters afresh, since what one said earlier may have been another build's word. One
// that goes back to an old build after it has answered stops at the entry, and so does a non-voter.
func (m *Module) serveActivate(call *adminCall) (any, error) {
	var args wire.Activation
	if err := call.decode(&args); err != nil {
		return nil, err
	}
	m.reshaping.Lock()
	defer m.reshaping.Unlock()
	if err := m.checkNotBelowActive(args.Version); err != nil {
		return nil, err
	}
	// A repeated request needs no more consent, and its entry changes nothing.
	if args.Version > m.link.Progress().AppVersion {
		if err := m.checkVotersSupport(call, args.Version); err != nil {
			return nil, err
		}
	}
	applied, err := m.act(call, batch.ClusterActionRequest{Action: schema.ActionActivate, AppVersion: args.Version})
	if err != nil {
		return nil, err
	}
	// A new leader's service may have been behind an earlier activation at the first look.
	return wire.Applied{Position: applied.Position}, m.checkNotBelowActive(args.Version)
}

func (m *Module) checkNotBelowActive(version uint32) error {
	if active := max(m.link.Progress().AppVersion, 1); version < active {
		return declined("version %d is in force, and versions only go up", active)
	}
	return nil
}

func (m *Module) checkVotersSupport(call *adminCall, version uint32) error {
	members, err := m.leadersMembership(call.ctx)
	if err != nil {
		return err
	}
	for _, voter := range listed(members) {
		// A promotion that was given up for lost may yet be committed, ahead of the activation.
		replica, _ := members.Of(voter)
		standing, does := standingOf(members, replica), "votes"
		if standing == wire.StandingInvited || (standing == wire.StandingNonVoter && replica != m.promoted) {
			continue
		} else if standing != wire.StandingVoter {
			does = "is about to vote"
		}
		supported := m.config.AppVersions
		if voter != m.member {
			err := m.exchange(call.ctx, voter, versionsTopic, func(peer io.ReadWriter) error {
				return binary.Read(peer, binary.LittleEndian, &supported)
			})
			if err != nil {
				return declined("member %d %s, and cannot be asked what it supports; start, replace or remove it first: %w", voter, does, err)
			}
		}
		if !supported.Contains(version) {
			return declined("member %d supports application version %v, and not %d; upgrade it first", voter, supported, version)
		}
	}
	return nil
}

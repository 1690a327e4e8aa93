package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/lni/dragonboat/v4"
	"github.com/lni/dragonboat/v4/client"
	"github.com/lni/dragonboat/v4/config"
	"github.com/lni/dragonboat/v4/logger"
	"github.com/lni/dragonboat/v4/statemachine"
)

const (
	shardID        = 1
	tickMillis     = 10
	heartbeatTicks = 5
	// A second, so that a saturated machine causes no election.
	electionTicks   = 100
	proposalTimeout = time.Minute
	busyPause       = 200 * time.Microsecond
)

func dragonboatSettings() string {
	return fmt.Sprintf("dragonboat %s; default Pebble log store, transport and workers; fsync; one proposal per message; election timeout %d ms",
		versionOf("github.com/lni/dragonboat/v4"), tickMillis*electionTicks)
}

type dragonboatReplica struct {
	host    *dragonboat.NodeHost
	session *client.Session
	id      uint64
}

func startDragonboat(id int, dir string, addresses []string) (replica, error) {
	for _, name := range []string{"config", "dragonboat", "logdb", "pebblekv", "raft", "rsm", "settings", "transport"} {
		logger.GetLogger(name).SetLevel(logger.ERROR)
	}
	host, err := dragonboat.NewNodeHost(config.NodeHostConfig{
		NodeHostDir:    dir,
		RTTMillisecond: tickMillis,
		RaftAddress:    addresses[id],
	})
	if err != nil {
		return nil, err
	}
	if host == nil {
		return nil, errors.New("dragonboat gave up during its start")
	}
	members := make(map[uint64]dragonboat.Target)
	for i, address := range addresses {
		members[uint64(i+1)] = address
	}
	r := &dragonboatReplica{host: host, session: host.GetNoOPSession(shardID), id: uint64(id + 1)}
	return r, host.StartReplica(members, false,
		func(_, _ uint64) statemachine.IStateMachine { return dragonboatEcho{} },
		config.Config{ShardID: shardID, ReplicaID: r.id, HeartbeatRTT: heartbeatTicks, ElectionRTT: electionTicks})
}

func (r *dragonboatReplica) isLeader() bool {
	leader, _, known, err := r.host.GetLeaderID(shardID)
	return err == nil && known && leader == r.id
}

func (r *dragonboatReplica) propose(payload []byte) (proposal, error) {
	for deadline := (time.Time{}); ; pause(busyPause) {
		state, err := r.host.Propose(r.session, payload, proposalTimeout)
		// Busy means that its queue of 2,048 proposals is full: back pressure.
		if !errors.Is(err, dragonboat.ErrSystemBusy) {
			return dragonboatProposal{state}, err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(proposalTimeout)
		} else if time.Now().After(deadline) {
			return nil, err
		}
	}
}

type dragonboatProposal struct{ state *dragonboat.RequestState }

func (p dragonboatProposal) reply() ([]byte, error) {
	result := <-p.state.AppliedC()
	p.state.Release()
	if !result.Completed() {
		return nil, fmt.Errorf("not applied (dropped: %t, timed out: %t)", result.Dropped(), result.Timeout())
	}
	return result.GetResult().Data, nil
}

type dragonboatEcho struct{}

func (dragonboatEcho) Update(e statemachine.Entry) (statemachine.Result, error) {
	// The contract is that Cmd is not kept after Update returns.
	return statemachine.Result{Data: bytes.Clone(e.Cmd)}, nil
}

func (dragonboatEcho) Lookup(any) (any, error) { return nil, errors.ErrUnsupported }

func (dragonboatEcho) SaveSnapshot(io.Writer, statemachine.ISnapshotFileCollection, <-chan struct{}) error {
	return nil
}

func (dragonboatEcho) RecoverFromSnapshot(io.Reader, []statemachine.SnapshotFile, <-chan struct{}) error {
	return nil
}

func (dragonboatEcho) Close() error { return nil }

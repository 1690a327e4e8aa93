package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

const (
	maxAppendEntries = 1024 // the most it accepts; the default is 64
	// Replication reads entries back, so the cache must cover the client's window.
	logCacheEntries = maxInFlight
	rpcsInFlight    = 2
)

func hashicorpSettings() string {
	return fmt.Sprintf("hashicorp/raft %s, raft-boltdb %s; fsync; one Apply per message; MaxAppendEntries %d, BatchApplyCh, %d RPCs in flight, log cache of %d, NoFreelistSync",
		versionOf("github.com/hashicorp/raft"), versionOf("github.com/hashicorp/raft-boltdb/v2"),
		maxAppendEntries, rpcsInFlight, logCacheEntries)
}

type hashicorpReplica struct{ node *raft.Raft }

func startHashicorp(id int, dir string, addresses []string) (replica, error) {
	settings := raft.DefaultConfig()
	settings.LocalID = raft.ServerID(strconv.Itoa(id))
	settings.LogLevel = "error"
	settings.MaxAppendEntries = maxAppendEntries
	settings.BatchApplyCh = true
	settings.LeaderLeaseTimeout = settings.HeartbeatTimeout

	store, err := raftboltdb.New(raftboltdb.Options{
		Path:                    filepath.Join(dir, "raft.db"),
		BoltOptions:             &bbolt.Options{NoFreelistSync: true, FreelistType: bbolt.FreelistMapType},
		MsgpackUseNewTimeFormat: true,
	})
	if err != nil {
		return nil, err
	}
	logs, err := raft.NewLogCache(logCacheEntries, store)
	if err != nil {
		return nil, err
	}
	snapshots, err := raft.NewFileSnapshotStore(dir, 1, os.Stderr)
	if err != nil {
		return nil, err
	}
	transport, err := raft.NewTCPTransportWithConfig(addresses[id], nil, &raft.NetworkTransportConfig{
		MaxPool:                 3,
		MaxRPCsInFlight:         rpcsInFlight,
		Timeout:                 10 * time.Second,
		MsgpackUseNewTimeFormat: true,
	})
	if err != nil {
		return nil, err
	}
	var members raft.Configuration
	for i, address := range addresses {
		members.Servers = append(members.Servers, raft.Server{ID: raft.ServerID(strconv.Itoa(i)), Address: raft.ServerAddress(address)})
	}
	if err := raft.BootstrapCluster(settings, logs, store, snapshots, transport, members); err != nil {
		return nil, err
	}
	node, err := raft.NewRaft(settings, hashicorpEcho{}, logs, store, snapshots, transport)
	return hashicorpReplica{node}, err
}

func (r hashicorpReplica) isLeader() bool { return r.node.State() == raft.Leader }

func (r hashicorpReplica) propose(payload []byte) (proposal, error) {
	// A timeout would cost a timer for each message.
	return hashicorpProposal{r.node.Apply(payload, 0)}, nil
}

type hashicorpProposal struct{ future raft.ApplyFuture }

func (p hashicorpProposal) reply() ([]byte, error) {
	if err := p.future.Error(); err != nil {
		return nil, err
	}
	return p.future.Response().(*raft.Log).Data, nil
}

// hashicorpEcho has no state, so it is its own snapshot.
type hashicorpEcho struct{}

func (hashicorpEcho) Apply(entry *raft.Log) any             { return entry }
func (e hashicorpEcho) Snapshot() (raft.FSMSnapshot, error) { return e, nil }
func (hashicorpEcho) Restore(image io.ReadCloser) error     { return image.Close() }
func (hashicorpEcho) Persist(sink raft.SnapshotSink) error  { return sink.Close() }
func (hashicorpEcho) Release()                              {}

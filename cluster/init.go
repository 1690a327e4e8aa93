package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/environment"
)

// Layout is the files that Init has written.
type Layout struct {
	// Nodes holds each node's config; that of member 1 is first.
	Nodes []string
	// Client is the config for client.LoadConfig.
	Client string
}

// Init makes a new cluster on this machine: a config and a formatted data directory for each node, on
// free loopback ports, and a config for clients. It overwrites nothing.
func Init(dir string, nodes int) (Layout, error) {
	if nodes < 1 || nodes > maxMembers {
		return Layout{}, fmt.Errorf("a cluster has 1 to %d nodes, not %d", maxMembers, nodes)
	}
	layout := Layout{Client: filepath.Join(dir, "client.yaml")}
	paths := []string{layout.Client}
	for id := 1; id <= nodes; id++ {
		layout.Nodes = append(layout.Nodes, filepath.Join(dir, nodeName(MemberID(id))+".yaml"))
		paths = append(paths, layout.Nodes[id-1], filepath.Join(dir, nodeName(MemberID(id))))
	}
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil {
			return Layout{}, fmt.Errorf("%s: %w; choose another directory for a new cluster", path, fs.ErrExist)
		}
	}
	members, err := localMembers(nodes)
	if err != nil {
		return Layout{}, err
	}
	clients := client.Config{Cluster: newClusterName()}
	for i, m := range members {
		clients.Addresses = append(clients.Addresses, m.ClientAddress)
		config := Config{Cluster: clients.Cluster, ID: m.ID, Dir: filepath.Join(dir, nodeName(m.ID)), Members: members}
		if err := Format(context.Background(), config); err != nil {
			return Layout{}, err
		}
		config.Dir = nodeName(m.ID)
		if err := writeYAML(layout.Nodes[i], config); err != nil {
			return Layout{}, err
		}
	}
	return layout, writeYAML(layout.Client, clients)
}

func nodeName(id MemberID) string { return fmt.Sprintf("node-%d", id) }

// localMembers holds every port until it has them all, so that they differ.
func localMembers(count int) ([]Member, error) {
	members := make([]Member, count)
	for i := range members {
		members[i].ID = MemberID(i + 1)
		for _, address := range []*string{&members[i].ClientAddress, &members[i].PeerAddress} {
			listener, err := listenOnFreePort(environment.From(context.Background()))
			if err != nil {
				return nil, err
			}
			defer listener.Close()
			*address = listener.Addr().String()
		}
	}
	return members, nil
}

func writeYAML(path string, value any) error {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(value), encoder.Close()); err != nil {
		return err
	}
	return os.WriteFile(path, text.Bytes(), 0o600)
}

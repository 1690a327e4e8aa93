package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"go.yaml.in/yaml/v3"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/datadir"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/private"
)

// Layout is the files that Init has written.
type Layout struct {
	// Nodes holds each node's config; that of member 1 is first.
	Nodes []string
	// Client is the config for client.LoadConfig.
	Client string
	// Admin is the one for operators' requests. Without TLS it is Client, since everyone is an admin.
	Admin string
	// Pages holds the URL of each node's status page.
	Pages []string
}

// Init makes a new cluster on this machine: a config and a formatted data directory for each node, on
// free loopback ports, and a config for clients. It overwrites nothing.
func Init(dir string, nodes int) (Layout, error) { return initialize(dir, nodes, false) }

// InitTLS is Init with TLS and authentication. It also makes a CA, certificates for the members and for
// the principals "client" and "admin", and an access file that lets those two read every stream.
func InitTLS(dir string, nodes int) (Layout, error) { return initialize(dir, nodes, true) }

// What InitTLS adds to the directory.
const (
	certsDir   = "certs"
	accessFile = "access.yaml"
)

func initialize(dir string, nodes int, secure bool) (Layout, error) {
	if nodes < 1 || nodes > maxMembers {
		return Layout{}, fmt.Errorf("a cluster has 1 to %d nodes, not %d", maxMembers, nodes)
	}
	clientFile := filepath.Join(dir, "client.yaml")
	layout, paths := Layout{Client: clientFile, Admin: clientFile}, []string{clientFile}
	if secure {
		layout.Admin = filepath.Join(dir, "admin.yaml")
		paths = append(paths, layout.Admin, filepath.Join(dir, certsDir), filepath.Join(dir, accessFile))
	}
	for id := 1; id <= nodes; id++ {
		layout.Nodes = append(layout.Nodes, filepath.Join(dir, nodeName(MemberID(id))+".yaml"))
		paths = append(paths, layout.Nodes[id-1], filepath.Join(dir, nodeName(MemberID(id))))
	}
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil {
			return Layout{}, fmt.Errorf("%s: %w; choose another directory for a new cluster", path, fs.ErrExist)
		}
	}
	members, httpAddresses, err := localMembers(nodes)
	if err != nil {
		return Layout{}, err
	}
	clients := client.Config{Cluster: datadir.NewClusterName()}
	if secure {
		if err := initSecurity(dir, clients.Cluster, members); err != nil {
			return Layout{}, err
		}
	}
	var configs []Config
	for _, m := range members {
		configs = append(configs, Config{Cluster: clients.Cluster, ID: m.ID, Dir: filepath.Join(dir, nodeName(m.ID)), Members: members})
	}
	if err := Format(context.Background(), configs...); err != nil {
		return Layout{}, err
	}
	for i, m := range members {
		clients.Addresses = append(clients.Addresses, m.ClientAddress)
		config := configs[i]
		config.Dir = nodeName(m.ID)
		if secure {
			config.TLS, config.AccessFile = pki.FilesIn(certsDir, pki.MemberIdentity(config.Cluster, m.ID)), accessFile
		}
		config.HTTPAddress = httpAddresses[i]
		layout.Pages = append(layout.Pages, config.pageAt(config.HTTPAddress))
		if err := writeYAML(layout.Nodes[i], config); err != nil {
			return Layout{}, err
		}
	}
	if !secure {
		return layout, writeYAML(layout.Client, clients)
	}
	admins := clients
	clients.TLS, admins.TLS = pki.FilesIn(certsDir, rolePrincipal(clients.Cluster, pki.Client)), pki.FilesIn(certsDir, rolePrincipal(clients.Cluster, pki.Admin))
	return layout, cmp.Or(writeYAML(layout.Client, clients), writeYAML(layout.Admin, admins))
}

// rolePrincipal is the principal that is named for its role.
func rolePrincipal(cluster string, role pki.Role) pki.Identity {
	return pki.Identity{Cluster: cluster, Role: role, Name: string(role)}
}

func initSecurity(dir, cluster string, members []Member) error {
	authority, err := pki.NewAuthority(filepath.Join(dir, certsDir), cluster)
	if err != nil {
		return err
	}
	holders := []pki.Identity{rolePrincipal(cluster, pki.Client), rolePrincipal(cluster, pki.Admin)}
	readers := StreamRule{Principals: []string{holders[0].Name, holders[1].Name}, Read: []string{"*"}}
	for _, m := range members {
		holders = append(holders, pki.MemberIdentity(cluster, m.ID))
	}
	for _, holder := range holders {
		if _, err := authority.Issue(holder, pki.DefaultLife); err != nil {
			return err
		}
	}
	return writeYAML(filepath.Join(dir, accessFile), Access{Streams: []StreamRule{readers}})
}

func nodeName(id MemberID) string { return fmt.Sprintf("node-%d", id) }

// localMembers holds every port until it has them all, so that they differ.
func localMembers(count int) (members []Member, httpAddresses []string, err error) {
	members, httpAddresses = make([]Member, count), make([]string, count)
	for i := range members {
		members[i].ID = MemberID(i + 1)
		for _, address := range []*string{&members[i].ClientAddress, &members[i].PeerAddress, &httpAddresses[i]} {
			listener, err := listenOnFreePort(environment.From(context.Background()))
			if err != nil {
				return nil, nil, err
			}
			defer listener.Close()
			*address = listener.Addr().String()
		}
	}
	return members, httpAddresses, nil
}

func writeYAML(path string, value any) error {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(value), encoder.Close()); err != nil {
		return err
	}
	return private.Create(path, text.Bytes())
}

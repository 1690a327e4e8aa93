package cluster

import (
	"cmp"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/cluster/locator"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/batch"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

// MemberID names a member within its cluster. See [lockstep.MemberID].
type MemberID = lockstep.MemberID

// Config describes one node. Only Dir is required; a zero value stands for the default.
type Config struct {
	// Cluster names the cluster, so that no node or client joins the wrong one. It is required if there
	// are several members.
	Cluster string `yaml:"cluster,omitempty"`
	// ID is this node's member id. It is required if there are several members.
	ID MemberID `yaml:"id,omitempty"`
	// Dir holds the node's data. In a file, a relative path starts from the file's directory.
	Dir string `yaml:"dir"`
	// Members lists the founders when the directory is formatted, and afterwards only says where members may be
	// found. It has this node too. With none, and no seeds or addresses either, the node is a cluster of one on a
	// free loopback port, which it takes again when it restarts.
	Members []Member `yaml:"members,omitempty"`

	// ClientAddress and PeerAddress say where this node listens, in place of its entry in Members. The other
	// members follow when they change.
	ClientAddress string `yaml:"client_address,omitempty"`
	PeerAddress   string `yaml:"peer_address,omitempty"`
	// ListenHost, such as 0.0.0.0, is where those two ports are opened, if not at their own addresses' hosts.
	ListenHost string `yaml:"listen_host,omitempty"`
	// Seeds are members' client addresses, at which the node asks for the cluster. One that is running is enough.
	Seeds []string `yaml:"seeds,omitempty"`
	// Lookup gives the seeds from a file, DNS or an address server.
	Lookup Lookup `yaml:"lookup,omitempty"`
	// SeedTokenFile holds an admin's token, for the seeds of a cluster that has tokens and no TLS.
	SeedTokenFile string `yaml:"seed_token_file,omitempty"`
	// Zone and Groups are names by which a client may choose among the replicas.
	Zone   string   `yaml:"zone,omitempty"`
	Groups []string `yaml:"groups,omitempty"`
	// Site names the place where this node stands, and Sites are the others that it exchanges views with.
	Site  string `yaml:"site,omitempty"`
	Sites []Site `yaml:"sites,omitempty"`
	// Handlers adds kinds of request to the node's locator. See client.Ask.
	Handlers map[string]locator.Handler `yaml:"-" json:"-"`

	// TLS encrypts all traffic, and has every peer and client prove who it is. The certificate must name
	// this member of this cluster. The files are read again whenever they change.
	TLS TLS `yaml:"tls,omitempty"`
	// Access holds the built-in rules. With tokens in it, clients are authenticated even without TLS.
	Access Access `yaml:"access,omitempty"`
	// AccessFile is a YAML file that stands in for Access, and is read again whenever it changes.
	AccessFile string `yaml:"access_file,omitempty"`
	// Authenticator, if set, has the last word on who a client is.
	Authenticator Authenticator `yaml:"-" json:"-"`
	// Authorizer, if set, has the last word on what a principal may do.
	Authorizer Authorizer `yaml:"-" json:"-"`
	// TrustedNetwork allows addresses beyond loopback without TLS. Whoever can reach a port can then read
	// the traffic, send messages, and stop the cluster.
	TrustedNetwork bool `yaml:"trusted_network,omitempty"`
	// MaxUnauthenticated bounds, on each port, the connections that have not yet said who they are. The default is 512.
	MaxUnauthenticated int64 `yaml:"max_unauthenticated,omitempty"`

	// ElectionTimeout is the silence after which, or up to twice which, a leader is replaced. It must be well
	// above the longest fsync. A leader whose process has died is replaced without that wait. The default is 300 ms.
	ElectionTimeout time.Duration `yaml:"election_timeout,omitempty"`
	// PreferredLeader is a member that is given the lead whenever it has been fit for some seconds. That
	// happens only if its own config names it too.
	PreferredLeader MemberID `yaml:"preferred_leader,omitempty"`
	// SessionTimeout is how long a session may be silent, or leave a full outbox unacked. The default is 30 s.
	SessionTimeout time.Duration `yaml:"session_timeout,omitempty"`
	// StallTimeout is how long a leader's service may hang before another node takes over. The default is 10 s.
	StallTimeout time.Duration `yaml:"stall_timeout,omitempty"`
	// SnapshotBytes is the growth of the log after which a snapshot is taken, unless the last image was
	// larger than that. The default is 256 MiB.
	SnapshotBytes int64 `yaml:"snapshot_bytes,omitempty"`
	// MaxLagBytes is how far the service may fall behind the log before the node stops. The default is 4 GiB.
	MaxLagBytes int64 `yaml:"max_lag_bytes,omitempty"`
	// MinFreeBytes is the free space on the node's disk below which it takes no messages as leader. Below a
	// quarter of it, the node stops. The default is 512 MiB.
	MinFreeBytes int64 `yaml:"min_free_bytes,omitempty"`
	// Streams bounds what this node keeps of the published streams.
	Streams Streams `yaml:"streams,omitempty"`
	// Archive is where the cluster keeps its whole log, its images and its events: a directory, or s3://BUCKET/PREFIX in a program
	// that imports package bucket. Give every member the same. The node trims nothing that it has not seen there.
	// In a file, a relative path starts from the file's directory.
	Archive string `yaml:"archive,omitempty"`
	// MaxWatchers bounds the node's watchers of the configuration, and likewise those of the view. The default is 10,000.
	MaxWatchers int64 `yaml:"max_watchers,omitempty"`
	// Limits bound the replicated state.
	Limits Limits `yaml:"limits,omitempty"`
	// IgnoreDivergence lets output leave this node before a majority has confirmed it. A replica that differs from
	// the others, or from the record in its log, warns and carries on.
	IgnoreDivergence bool `yaml:"ignore_divergence,omitempty"`
	// Clock is the node's wall clock, such as one that PTP keeps. The default is time.Now. It is read a few times a second,
	// on several goroutines. Cluster time follows a majority of the voters' clocks, and no sudden step.
	Clock func() time.Time `yaml:"-" json:"-"`
	// Spin has the node poll for its input instead of sleeping, for lower latency. It takes a core, which it yields to other
	// work. It has an effect only on Linux.
	Spin bool `yaml:"spin,omitempty"`

	// HTTPAddress, if set, is the host:port of the node's status page, /metrics, /livez and /readyz. The rules for
	// the other ports hold for it, and it may be 0.0.0.0.
	HTTPAddress string `yaml:"http_address,omitempty"`
	// Metrics, if set, has the node's metrics while it runs. Several nodes may share one.
	Metrics prometheus.Registerer `yaml:"-" json:"-"`

	// Logger gets the node's lines. The default is slog.Default().
	Logger *slog.Logger `yaml:"-"`
}

// Member says where a node listens, each address as host:port.
type Member struct {
	// ID is the member's id.
	ID MemberID `yaml:"id"`
	// ClientAddress is for clients.
	ClientAddress string `yaml:"client_address"`
	// PeerAddress is for the other members. A cluster of one needs none.
	PeerAddress string `yaml:"peer_address,omitempty"`
}

// Limits bound the replicated state. See [lockstep.Limits].
type Limits = lockstep.Limits

// LoadConfig reads a YAML file, unless the path is empty, and then the environment: LOCKSTEP_NODE_TLS_CA_FILE
// stands in for tls.ca_file, and so on. An unknown key or a bad value is an error that names its line or variable.
func LoadConfig(path string) (Config, error) {
	var c Config
	if err := settings.LoadWithEnvironment(path, "LOCKSTEP_NODE_", &c, func() error { return c.withDefaults().validate() }); err != nil {
		return Config{}, err
	}
	if !filepath.IsAbs(c.Dir) {
		c.Dir = filepath.Join(filepath.Dir(path), c.Dir)
	}
	archiveFrom := filepath.Dir(path)
	if strings.TrimSpace(os.Getenv("LOCKSTEP_NODE_ARCHIVE")) != "" {
		archiveFrom = ""
	}
	err := pki.Resolve(path, &c.TLS.CAFile, &c.TLS.CertFile, &c.TLS.KeyFile, &c.AccessFile)
	err = cmp.Or(err, c.resolveDiscovery(path), c.resolveArchive(archiveFrom))
	return c, err
}

func (c Config) withDefaults() Config {
	switch {
	case len(c.Members) == 0 && c.alone():
		c.ID = cmp.Or(c.ID, 1)
	case len(c.Members) == 1:
		c.ID = cmp.Or(c.ID, c.Members[0].ID)
	}
	c.MaxUnauthenticated = cmp.Or(c.MaxUnauthenticated, accept.DefaultLimit)
	c.ElectionTimeout = cmp.Or(c.ElectionTimeout, 300*time.Millisecond)
	c.SessionTimeout = cmp.Or(c.SessionTimeout, 30*time.Second)
	c.StallTimeout = cmp.Or(c.StallTimeout, 10*time.Second)
	c.SnapshotBytes = cmp.Or(c.SnapshotBytes, 256<<20)
	c.MaxLagBytes = cmp.Or(c.MaxLagBytes, 4<<30)
	c.MinFreeBytes = cmp.Or(c.MinFreeBytes, 512<<20)
	c.MaxWatchers = cmp.Or(c.MaxWatchers, 10_000)
	c.Streams = c.Streams.withDefaults()
	c.Limits = batch.WithDefaults(c.Limits)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Clock == nil {
		c.Clock = time.Now
	}
	return c
}

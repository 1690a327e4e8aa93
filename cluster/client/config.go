package client

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/lookup"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

const defaultReconnectTimeout = time.Minute

// TLS names the PEM files of the authorities, and of this end's certificate and key. See [lockstep.TLS].
type TLS = lockstep.TLS

// Lookup names a file, a DNS name or a URL that gives members' addresses. See [lockstep.Lookup].
type Lookup = lockstep.Lookup

// Config says where a cluster is, and who the client is. It holds no secret itself.
type Config struct {
	// Cluster, if set, is the name that the cluster must have. TLS requires it.
	Cluster string `yaml:"cluster,omitempty"`
	// Addresses are members' client addresses. One that is running is enough.
	Addresses []string `yaml:"addresses,omitempty"`
	// Lookup finds addresses elsewhere.
	Lookup Lookup `yaml:"lookup,omitempty"`
	// CacheFile keeps the view from one run to the next, so that the client can start while its seeds are down.
	// It requires Cluster.
	CacheFile string `yaml:"cache_file,omitempty"`
	// Replica says which members serve streams and queries.
	Replica ReplicaConfig `yaml:"replica,omitempty"`
	// ReconnectTimeout is how long to look for a leader before ErrUnavailable. The default is a minute.
	ReconnectTimeout time.Duration `yaml:"reconnect_timeout,omitempty"`
	// Spin has the process poll for its input instead of sleeping, for lower latency, while a session is open. That takes
	// a core, which it yields to other work. Sessions with the same Shared take one between them. It has an effect only on Linux.
	Spin bool `yaml:"spin,omitempty"`

	// TLS is on if it has a CAFile. A client with a token needs no certificate.
	TLS TLS `yaml:"tls,omitempty"`
	// TokenFile holds a token, and is read for each connection. Other users must have no access to it.
	TokenFile string `yaml:"token_file,omitempty"`
	// Token stands in for TokenFile. It is called for each connection, from any goroutine.
	Token func(context.Context) (string, error) `yaml:"-" json:"-"`
	// Logger hears of trouble that no call returns, as with certificates, the lookup and the cache. The default is slog.Default().
	Logger *slog.Logger `yaml:"-" json:"-"`
	// Listener is told of the view, the leader and the session. Each session, reader or subscription calls it
	// in order, on a goroutine of its own, and never waits for it.
	Listener func(Notice) `yaml:"-" json:"-"`
	// Dial, if set, opens every connection to a node or to Lookup.URL, as through a proxy or a simulated network. It is
	// called from any goroutine, and its context bounds only the dial. The client adds TLS. Without TLS, a token is
	// held back if the connection's RemoteAddr is a TCP address beyond loopback.
	Dial func(ctx context.Context, address string) (net.Conn, error) `yaml:"-" json:"-"`
	// Shared joins the sessions, readers and watches that are opened with this config and its copies. With nil, they
	// share with the rest of the process. A config with a Dial may reach another network, so with nil it shares nothing.
	Shared *Shared `yaml:"-" json:"-"`
	// Session matters only to Dial.
	Session SessionConfig `yaml:"session,omitempty"`
}

// LoadConfig reads a YAML file, such as the client.yaml that "lockstep init" writes, unless the path is empty.
// Then it reads the environment: LOCKSTEP_CLIENT_TLS_CA_FILE stands in for tls.ca_file, and so on.
func LoadConfig(path string) (Config, error) {
	var c Config
	err := settings.LoadWithEnvironment(path, "LOCKSTEP_CLIENT_", &c, func() error { return c.validate() })
	if err == nil {
		err = pki.Resolve(path, &c.TLS.CAFile, &c.TLS.CertFile, &c.TLS.KeyFile, &c.TokenFile, &c.Lookup.File, &c.CacheFile)
	}
	return c, err
}

func (c Config) validate() error {
	if len(c.Addresses) == 0 && !lookup.HasSource(c.Lookup) {
		return settings.Bad("addresses", "at least one is needed, or else a file, dns or url under lookup")
	}
	if c.CacheFile != "" && c.Cluster == "" {
		return settings.Bad("cache_file", "it requires the cluster's name, since a cached address may have passed to another cluster")
	}
	for i, address := range c.Addresses {
		if _, err := settings.CheckAddress(fmt.Sprintf("addresses[%d]", i), address); err != nil {
			return err
		}
	}
	if c.ReconnectTimeout < 0 {
		return settings.Bad("reconnect_timeout", "%v is negative", c.ReconnectTimeout)
	}
	if c.TokenFile != "" && c.Token != nil {
		return settings.Bad("token_file", "give either this or Token, not both")
	}
	return cmp.Or(lookup.Validate(c.Lookup, "addresses", c.Addresses), c.Replica.validate(), c.Session.validate(), pki.Validate(c.TLS, c.Cluster, false))
}

package clustertest

import (
	"path/filepath"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

// ConfigAs is ClientConfig for an ordinary client, with a certificate that names a principal. It needs Options.TLS.
func (c *Cluster) ConfigAs(principal string) client.Config {
	c.t.Helper()
	if !c.options.TLS {
		c.t.Fatalf("clustertest: principals need Options.TLS")
	}
	config := c.ClientConfig()
	config.TLS = c.files(pki.Identity{Cluster: c.name, Role: pki.Client, Name: principal})
	return config
}

// DialAs is Dial for a principal. It needs Options.TLS.
func (c *Cluster) DialAs(principal string) *client.Session {
	c.t.Helper()
	return c.dial(c.ConfigAs(principal))
}

func (c *Cluster) certsDir() string { return filepath.Join(c.dir, "certs") }

// secure issues all that ClientConfig needs now, so that it never has to.
func (c *Cluster) secure() {
	c.t.Helper()
	var err error
	c.authority, err = pki.NewAuthority(c.certsDir(), c.name)
	c.must(err, "making a CA")
	c.admin = c.files(pki.Identity{Cluster: c.name, Role: pki.Admin, Name: "admin"})
}

// files issues a certificate when it is first asked for. It is empty without TLS.
func (c *Cluster) files(id pki.Identity) cluster.TLS {
	c.t.Helper()
	if c.authority == nil {
		return cluster.TLS{}
	}
	if !c.authority.Has(id) {
		_, err := c.authority.Issue(id, pki.DefaultLife)
		c.must(err, "issuing a certificate")
	}
	return pki.FilesIn(c.certsDir(), id)
}

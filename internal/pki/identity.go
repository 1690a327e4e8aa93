// Package pki issues, loads and checks a cluster's certificates, and runs TLS 1.3 with them.
//
// A certificate says whose it is in a URI among its alternative names, and never by a host name, so a
// member that moves keeps its certificate:
//
//	lockstep://CLUSTER/member/ID
//	lockstep://CLUSTER/client/NAME
//	lockstep://CLUSTER/admin/NAME
package pki

import (
	"crypto/x509"
	"fmt"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/lockstep-rsm/lockstep"
)

const scheme = "lockstep"

// Role is the kind of a certificate's holder.
type Role string

// The roles.
const (
	Member Role = "member"
	Client Role = "client"
	Admin  Role = "admin"
)

// Identity is whose a certificate is. It is zero for one that names nobody in the cluster.
type Identity struct {
	Cluster string
	Role    Role
	Name    string
}

// MemberIdentity is that of a node.
func MemberIdentity(cluster string, id lockstep.MemberID) Identity {
	return Identity{Cluster: cluster, Role: Member, Name: strconv.FormatUint(uint64(id), 10)}
}

func (i Identity) uri() *url.URL {
	return &url.URL{Scheme: scheme, Host: i.Cluster, Path: "/" + string(i.Role) + "/" + i.Name}
}

func (i Identity) String() string { return i.uri().String() }

// ServerName is in every member's certificate for HTTP clients, which can check nothing but a host name. It is
// under a domain that never exists, so that the CA vouches for no real host.
func ServerName(cluster string) string { return cluster + ".lockstep.invalid" }

var hostName = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)

// CheckClusterName refuses a name that cannot be the host of a URI.
func CheckClusterName(name string) error {
	if !hostName.MatchString(name) {
		return fmt.Errorf("TLS needs a cluster name of letters, digits, '-' and '_', or several joined by '.', and %q is none", name)
	}
	return nil
}

// IdentityOf reads a certificate's name in a cluster. It may have names in other clusters, but only one here.
func IdentityOf(certificate *x509.Certificate, cluster string) (found Identity, err error) {
	for _, uri := range certificate.URIs {
		if uri.Scheme != scheme || uri.Host != cluster {
			continue
		}
		role, name, _ := strings.Cut(strings.TrimPrefix(uri.Path, "/"), "/")
		id := Identity{Cluster: cluster, Role: Role(role), Name: name}
		switch {
		case name == "" || (id.Role != Member && id.Role != Client && id.Role != Admin) || strings.ContainsAny(uri.String(), "?#") || uri.User != nil:
			return Identity{}, fmt.Errorf("%s does not name one member, client or admin", describe(certificate))
		case found != Identity{}:
			return Identity{}, fmt.Errorf("%s has two names in cluster %s", describe(certificate), cluster)
		}
		found = id
	}
	return found, nil
}

// describe is for messages. What a stranger's certificate says is quoted, and cut short.
func describe(certificate *x509.Certificate) string {
	name := certificate.Subject.String()
	for _, uri := range certificate.URIs {
		if uri.Scheme == scheme {
			name = uri.String()
			break
		}
	}
	return fmt.Sprintf("the certificate %.200q", name)
}

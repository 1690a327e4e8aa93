package datadir

import (
	"fmt"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/disk"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// IdentityKey is the store's key for the Identity.
const IdentityKey = "identity"

// Identity says whose a data directory is. It is written last by a format, and never changed.
type Identity struct {
	Format  int    `json:"format"`
	Cluster string `json:"cluster"`
	// Incarnation holds the cluster id, and not the incarnation that sessions and cursors carry.
	Incarnation lockstep.Incarnation `json:"incarnation"`
	Member      lockstep.MemberID    `json:"member"`
	Founders    []lockstep.MemberID  `json:"founders"`
	Directory   ids.Directory        `json:"directory"`
	// Inherited is, if a restore made it, the last entry that the old cluster is sure to have had too. Otherwise it is 0.
	Inherited lockstep.Position `json:"inherited,omitempty"`
	// Joined is the directory's id in Raft, unless it is a founder's.
	Joined ids.Replica `json:"joined,omitempty"`
}

// ClusterID is the cluster's name and the id that formatting gave it, which members compare in handshakes.
func (id Identity) ClusterID() ids.Cluster {
	return ids.Cluster{Name: id.Cluster, Incarnation: id.Incarnation}
}

// check refuses a directory that is not that of the member which the options describe.
func (id Identity) check(o Options) error {
	const step = "; correct the config, or start on this member's own directory"
	switch root := o.Layout.Root; {
	case id.Format != FormatVersion:
		return disk.Newer(root, id.Format, FormatVersion)
	case o.Cluster != "" && o.Cluster != id.Cluster:
		return fmt.Errorf("%s belongs to cluster %q, and the config says %q"+step, root, id.Cluster, o.Cluster)
	case o.Alone && (len(id.Founders) > 1 || id.Joined != 0):
		return fmt.Errorf("%s belongs to a cluster of several members, and the config gives no peer_address"+step, root)
	case o.Member != id.Member:
		return fmt.Errorf("%s belongs to member %d, and the config says %d"+step, root, id.Member, o.Member)
	}
	return nil
}

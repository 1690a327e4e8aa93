package server

import (
	"slices"

	"github.com/lockstep-rsm/lockstep"
)

const (
	// partRows keeps a frame within its limit, even if every name in it is of the longest and has to be escaped.
	partRows = 1000
	// maxListings bounds the long lists that a node holds at once.
	maxListings = 8
)

// parts is a result that is sent as one frame for each item.
type parts []any

func inParts[Row any](rows []Row) (all parts) {
	for part := range slices.Chunk(rows, partRows) {
		all = append(all, part)
	}
	if all == nil {
		return parts{[]Row{}}
	}
	return all
}

// SessionLister is the consensus module. On a follower it returns a *core.NotLeader.
type SessionLister interface {
	Clients() ([]lockstep.ClientInfo, error)
}

func (c *Commands) listSessions(*request) (any, error) {
	sessions, err := c.Sessions.Clients()
	return inParts(sessions), err
}

// listStreams is the leader's to answer, so that two lists in a row do not differ by what each member has trimmed.
func (c *Commands) listStreams(r *request) (any, error) {
	defer r.keepAlive()()
	caughtUp := c.Replica.Reads.CatchUp(r.ctx)
	if _, err := c.Leader.Leading(); err != nil {
		return nil, err
	} else if !caughtUp {
		return nil, busy("the leader cannot reach a majority, or its service is behind")
	}
	streams, err := c.Streams.List(r.ctx)
	return inParts(streams), err
}

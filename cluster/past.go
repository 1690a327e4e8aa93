package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/internal/offline"
	"github.com/lockstep-rsm/lockstep/internal/environment"
	"github.com/lockstep-rsm/lockstep/service"
)

// PastOptions name a moment in a cluster's past. Only Archive is required.
type PastOptions struct {
	// Archive is an archive's location. A backup, or a stopped node's directory, will do for the moments that it covers.
	Archive string
	// Cluster, unless empty, is the name that the archive's cluster must have.
	Cluster string
	// Time is a cluster time. With zero, the moment is the archive's end.
	Time time.Time
}

// Past is a service as it was at a moment. It holds no file or connection, and any goroutine may use it.
type Past struct{ state *offline.State }

// AsOf rebuilds a service as it was after the last entry at or before a time, from the newest image before that.
//
// It fails if the archive ends before the time, since what came between is not known. It fails with ErrReplayDiffers
// if this build computes other output than the cluster did.
func AsOf(ctx context.Context, options PastOptions, factory func() service.ClusteredService) (*Past, error) {
	o := offline.ReplayOptions{Dir: options.Archive, Cluster: options.Cluster, Until: options.Time}
	r, err := offline.Rebuild(ctx, environment.From(ctx).FS, o, factory)
	switch {
	case err != nil:
		return nil, err
	case r.Time.IsZero() && r.To == r.Committed:
		return nil, errors.New("the record has no entries yet")
	case r.Time.IsZero():
		return nil, fmt.Errorf("the cluster had not begun by %s", options.Time.Format(time.RFC3339Nano))
	case r.To == r.Committed && r.Time.Before(options.Time):
		return nil, fmt.Errorf("the record ends at %s, before %s; ask for that time or an earlier one, or for none",
			r.Time.Format(time.RFC3339Nano), options.Time.Format(time.RFC3339Nano))
	}
	return &Past{r.State}, nil
}

// Query has the service answer as it would have then, to an admin. The answer's Time is that of the last entry applied.
func (p *Past) Query(ctx context.Context, request []byte) (client.Answer, error) {
	if err := ctx.Err(); err != nil {
		return client.Answer{}, err
	}
	return p.state.Query(request)
}

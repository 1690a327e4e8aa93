package workload

import "context"

// streamWindow bounds a streamer's unapplied messages, and with them the search for a linearization.
const streamWindow = 24

// A streamer sends bursts without waiting for them to be applied.
func init() {
	addKind(kind{name: "streamer", run: func(ctx context.Context, u *user) error {
		return u.withSession(ctx, func(s *session) (err error) {
			for err == nil && (u.random.IntN(4) > 0 || u.pause(ctx, 1)) {
				err = s.send(ctx, anyRequest(u.random))
				if err == nil && s.sent%streamWindow == 0 {
					err = s.flush(ctx)
				}
			}
			return err
		})
	}})
}

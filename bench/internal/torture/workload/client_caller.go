package workload

import "context"

// A caller has one request out at a time.
func init() {
	addKind(kind{name: "caller", run: func(ctx context.Context, u *user) error {
		return u.withSession(ctx, func(s *session) (err error) {
			for err == nil && u.pause(ctx, 1) {
				err = s.call(ctx, anyRequest(u.random))
			}
			return err
		})
	}})
}

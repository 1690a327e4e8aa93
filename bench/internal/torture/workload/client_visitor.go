package workload

import "context"

// A visitor opens a session for a few messages, and closes it with those still on their way. Now and
// then it does not even close.
func init() {
	addKind(kind{name: "visitor", run: func(ctx context.Context, u *user) error {
		defer u.pause(ctx, 6)
		return u.withSession(ctx, func(s *session) (err error) {
			for left := u.random.IntN(5); err == nil && left > 0; left-- {
				err = s.send(ctx, anyRequest(u.random))
			}
			if err == nil && u.random.IntN(8) == 0 {
				return errWalkAway
			}
			return err
		})
	}})
}

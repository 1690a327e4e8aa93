package check

import "fmt"

func init() { add("replies", eachSession(replies)) }

// replies: a client got what the service offered, once, in order and unchanged, and all of it unless it
// was told otherwise. Call and Receive share the replies, so each keeps its own order.
func replies(s *session) error {
	called := map[uint64]bool{}
	for _, c := range s.confirmed {
		called[c.Number] = c.ByCall || called[c.Number]
	}
	got, gotByCall, last := map[uint64]bool{}, map[uint64]bool{}, map[bool]uint64{}
	for _, r := range s.received {
		switch n := r.Reply.Number; {
		case n == 0 || n > uint64(len(s.offered)):
			return fmt.Errorf("the client got %+v, and the service offered %d replies", r.Reply, len(s.offered))
		case r.Reply != s.offered[n-1]:
			return fmt.Errorf("the client got %+v where the service offered %+v", r.Reply, s.offered[n-1])
		case got[n]:
			return fmt.Errorf("the client got reply %d twice", n)
		case n < last[r.ByCall]:
			return fmt.Errorf("the client got reply %d after reply %d", n, last[r.ByCall])
		default:
			got[n], gotByCall[n], last[r.ByCall] = true, r.ByCall, n
		}
	}
	for _, reply := range s.offered {
		// A client that was killed may have had replies in a Call that it never recorded.
		due := reply.Number < last[false] && (reply.Cause == 0 || reply.Cause < uint64(len(s.sent)))
		if s.ended != nil {
			due = !s.ended.RepliesLost || reply.Number < max(last[false], last[true])
		}
		if due && !got[reply.Number] {
			return fmt.Errorf("the client never got %+v", reply)
		}
		if called[reply.Cause] && !gotByCall[reply.Number] {
			return fmt.Errorf("the Call of message %d returned without %+v", reply.Cause, reply)
		}
	}
	return nil
}

package liveconfig

import (
	"cmp"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strings"

	"github.com/lockstep-rsm/lockstep"
)

// The names of the limits on each principal. With a slash and a principal after it, a name is for that one alone.
const (
	sessionsQuota = Reserved + "principal_sessions"
	messagesQuota = Reserved + "principal_messages_per_second"
	bytesQuota    = Reserved + "principal_bytes_per_second"
)

var quotaNames = []string{sessionsQuota, messagesQuota, bytesQuota}

// IsQuota reports whether a name is that of a limit on each principal, or on one.
func IsQuota(name string) bool {
	key, _, _ := strings.Cut(name, "/")
	return slices.Contains(quotaNames, key)
}

const (
	// Unlimited is a quota that is written as "unlimited", and a rate that is not set.
	Unlimited     = math.MaxInt64
	unlimitedText = "unlimited"
	// heldPerFree is how many places a principal may hold for each that it leaves free.
	heldPerFree = 9
)

// LeavesRoom is the rule that keeps one principal from taking the last places from the others. It reports whether a
// principal that holds some places may have one more of those that are free. So one alone gets nine tenths, the next
// nine tenths of the rest, and the very last place is only for one that has none. Where nobody is authenticated
// the principal is empty, and there are no others to leave room for.
func LeavesRoom(principal string, held, free int64) bool {
	return free > 0 && (principal == "" || held == 0 || held/heldPerFree < free-1)
}

// AdmitsSession reports whether a principal that holds some sessions may open another, while that many places are free.
func (s *State) AdmitsSession(principal string, held, free int64) bool {
	if most, set := s.quota(sessionsQuota, principal); set {
		return free > 0 && held < most
	}
	return LeavesRoom(principal, held, free)
}

// Rate is what all the sessions of one principal may send in a second.
type Rate struct{ Messages, Bytes int64 }

// RateOf returns a principal's. A nil State limits nobody.
func (s *State) RateOf(principal string) Rate {
	messages, _ := s.quota(messagesQuota, principal)
	bytes, _ := s.quota(bytesQuota, principal)
	return Rate{Messages: messages, Bytes: bytes}
}

// quota prefers a principal's own value to the one for all.
func (s *State) quota(name, principal string) (most int64, set bool) {
	if s == nil {
		return Unlimited, false
	}
	v := cmp.Or(s.Get(name+"/"+url.PathEscape(principal)), s.Get(name))
	if v == nil {
		return Unlimited, false
	}
	most, _ = parseQuota(v) // it has passed checkQuota
	return most, true
}

func parseQuota(v *lockstep.Value) (int64, error) {
	if strings.EqualFold(v.Text, unlimitedText) {
		return Unlimited, nil
	}
	most, err := parseLimit(v)
	if err != nil {
		return 0, fmt.Errorf("%w, or %q", err, unlimitedText)
	}
	return most, nil
}

// checkQuota allows one spelling for each principal, since another would be stored and limit nobody.
func checkQuota(change lockstep.Change) error {
	if change.Deleted {
		return nil
	}
	if key, escaped, forOne := strings.Cut(change.Name, "/"); forOne {
		principal, err := url.PathUnescape(escaped)
		if err != nil {
			principal = escaped
		}
		switch proper := url.PathEscape(principal); {
		case principal == "" || principal == "*":
			return fmt.Errorf("a principal must follow the slash; %s alone is for each of them", key)
		case proper != escaped:
			return fmt.Errorf("a principal is escaped as in a URL, so write %s/%s", key, proper)
		}
	}
	_, err := parseQuota(&change.Value)
	return err
}

package liveconfig

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/batch"
)

// Reserved starts the names that are Lockstep's own. The rest of such a name is the key of a limit, or of a quota.
const Reserved = batch.ReservedPrefix

// IsLimit reports whether a name is reserved.
func IsLimit(name string) bool { return strings.HasPrefix(name, Reserved) }

// LimitNames lists the reserved names.
func LimitNames() (names []string) {
	for _, limit := range batch.AllLimits(new(lockstep.Limits)) {
		names = append(names, Reserved+limit.Key)
	}
	return append(names, quotaNames...)
}

// checkReserved also refuses the prefix in another letter case, which would be stored and limit nothing.
func checkReserved(change lockstep.Change) error {
	switch isQuota := IsQuota(change.Name); {
	case !IsLimit(strings.ToLower(change.Name)):
	case !isQuota && !slices.Contains(LimitNames(), change.Name):
		return fmt.Errorf("names that start with %q are reserved, and these exist: %s", Reserved, strings.Join(LimitNames(), ", "))
	case len(change.DependsOn) > 0:
		return errors.New("a limit has no dependencies")
	case isQuota:
		return checkQuota(change)
	}
	return nil
}

// WithBase returns the state under a new leader's limits. If those do not fit the ones that have been set,
// it returns s and the reason.
func (s *State) WithBase(base lockstep.Limits) (*State, error) {
	if base == s.Base {
		return s, nil
	}
	limits, err := s.overlay(base)
	if err != nil && len(s.List(Reserved)) > 0 {
		return s, err
	}
	next := new(*s)
	next.Base, next.Limits = base, limits
	return next, nil
}

// overlay returns base with the reserved values on top, and the first fault of that.
func (s *State) overlay(base lockstep.Limits) (_ lockstep.Limits, err error) {
	for _, limit := range batch.AllLimits(&base) {
		if v := s.Get(Reserved + limit.Key); v != nil {
			if *limit.Value, err = parseLimit(v); err != nil {
				return base, err
			}
		}
	}
	for _, limit := range batch.AllLimits(&base) {
		switch value := *limit.Value; {
		case value < limit.Least && limit.Why != "":
			return base, fmt.Errorf("%s would be %d, and must be at least %d, which is %s", limit.Key, value, limit.Least, limit.Why)
		case value < limit.Least || value > limit.Most:
			return base, fmt.Errorf("%s would be %d, and must be from %d to %d", limit.Key, value, limit.Least, limit.Most)
		}
	}
	return base, nil
}

// parseLimit takes what a node's file does.
func parseLimit(v *lockstep.Value) (int64, error) {
	if key, _, _ := strings.Cut(v.Name, "/"); !strings.Contains(key, "_bytes") {
		n, err := strconv.ParseUint(v.Text, 10, 63)
		if err != nil {
			return 0, fmt.Errorf("%s: %.64q is not a whole number", v.Name, v.Text)
		}
		return int64(n), nil
	}
	// The parser drops commas, and would read 1,5GiB as 15GiB.
	n, err := humanize.ParseBytes(v.Text)
	if err != nil || n > math.MaxInt64 || strings.Contains(v.Text, ",") {
		return 0, fmt.Errorf("%s: %.64q is not a size such as 65536 or 1.5MiB", v.Name, v.Text)
	}
	return int64(n), nil
}

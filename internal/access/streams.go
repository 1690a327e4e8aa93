package access

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

const (
	wildcard    = "*"
	placeholder = "{principal}"
)

// checkRule keeps the placeholder apart from its neighbours: "fills/{principal}*" would give al the fills of alice.
func checkRule(rule auth.StreamRule, key string) error {
	if len(rule.Principals) == 0 {
		return settings.Bad(key+"principals", `at least one name, or "*", is required`)
	}
	for i, name := range rule.Principals {
		if err := CheckName(name); err != nil {
			return settings.Bad(fmt.Sprintf("%sprincipals[%d]", key, i), "%v", err)
		}
	}
	if len(rule.Read) == 0 {
		return settings.Bad(key+"read", "at least one name is required")
	}
	for i, pattern := range rule.Read {
		key := fmt.Sprintf("%sread[%d]", key, i)
		if pattern == "" || strings.Contains(strings.TrimSuffix(pattern, wildcard), wildcard) {
			return settings.Bad(key, `%q is not a name, with at most a "*" at its end`, pattern)
		}
		for part := range strings.SplitSeq(pattern, "/") {
			if part != placeholder && strings.ContainsAny(part, "{}") {
				return settings.Bad(key, "in %q, braces are only for %s, as a whole part between slashes", pattern, placeholder)
			}
		}
	}
	return nil
}

// allow is the verdict on a request, leaving aside whether its action is for admins.
func (r *rules) allow(request auth.Request) bool {
	switch who := request.Principal; request.Action {
	case auth.ActionSubscribe:
		return r.mayRead(who.Name, request.Stream)
	case auth.ActionReadConfig:
		return who.Admin || grants(r.config, who.Name, request.Value, request.Prefix)
	default:
		return true
	}
}

func (r *rules) mayRead(principal, stream string) bool {
	return grants(r.streams, principal, stream, false)
}

// grants reports whether a rule covers a name or, if prefix is set, all the names that start with it.
func grants(rules []auth.StreamRule, principal, name string, prefix bool) bool {
	return slices.ContainsFunc(rules, func(rule auth.StreamRule) bool {
		return (slices.Contains(rule.Principals, principal) || slices.Contains(rule.Principals, wildcard)) &&
			slices.ContainsFunc(rule.Read, func(pattern string) bool {
				return (!prefix || strings.HasSuffix(pattern, wildcard)) && matches(pattern, principal, name)
			})
	})
}

// matches cuts off the wildcard before it puts in the name, so that no name is taken for a pattern.
func matches(pattern, principal, stream string) bool {
	pattern, open := strings.CutSuffix(pattern, wildcard)
	if strings.Contains(pattern, placeholder) && strings.Contains(principal, "/") {
		return false
	}
	name := strings.ReplaceAll(pattern, placeholder, principal)
	return stream == name || (open && strings.HasPrefix(stream, name))
}

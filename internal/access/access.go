// Package access decides who a client is, and what it may do. The types that users see are in cluster/auth.
package access

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
)

// MaxPrincipalBytes bounds a principal's name.
const MaxPrincipalBytes = 256

// CheckName refuses what cannot be a principal's name.
func CheckName(name string) error {
	if name == "" || len(name) > MaxPrincipalBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return fmt.Errorf("a principal's name is 1 to %d bytes of printable text", MaxPrincipalBytes)
	}
	return nil
}

// forAdmins lists the others, so that a new action is for admins until someone decides otherwise.
func forAdmins(a auth.Action) bool {
	return a != auth.ActionSession && a != auth.ActionQuery && a != auth.ActionSubscribe && a != auth.ActionStatus && a != auth.ActionLocate && a != auth.ActionReadConfig
}

package batch

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// The bounds on one change of the live configuration. The largest fits a client's first frame.
const (
	MaxConfigNameBytes = 100
	MaxConfigTextBytes = 2 << 10
	MaxDependencies    = 8
)

// ConfigChange asks that one value of the live configuration be set or deleted.
type ConfigChange struct {
	// ID is drawn by the client, and is the same in each of its attempts.
	ID [16]byte
	// Since is how many requests the cluster had decided before the first attempt.
	Since uint64

	Name, Text string
	DependsOn  []string
	Delete     bool
	// If Compare is set, the value must be at IfVersion, which is 0 for one that does not exist.
	Compare   bool
	IfVersion uint64
	// Principal is who asks.
	Principal string
}

// CheckConfigName refuses what cannot be the name of a value. A name that passes is safe to print.
func CheckConfigName(name string) error {
	plain := func(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' }
	foreign := func(r rune) bool { return !plain(r) && !strings.ContainsRune("._-/:", r) }
	if name == "" || len(name) > MaxConfigNameBytes || !plain(rune(name[0])) || strings.ContainsFunc(name, foreign) {
		return fmt.Errorf("%.128q is not a name: one has 1 to %d ASCII letters, digits and ._-/: and starts with a letter or digit", name, MaxConfigNameBytes)
	}
	return nil
}

// Check refuses a change that is wrong whatever the configuration holds.
func (c *ConfigChange) Check() error {
	if err := CheckConfigName(c.Name); err != nil {
		return err
	}
	switch {
	case len(c.Text) > MaxConfigTextBytes:
		return fmt.Errorf("the value has %d bytes, and the limit is %d", len(c.Text), MaxConfigTextBytes)
	case !utf8.ValidString(c.Text):
		return errors.New("the value is not UTF-8 text")
	case len(c.DependsOn) > MaxDependencies:
		return fmt.Errorf("the value depends on %d others, and the limit is %d", len(c.DependsOn), MaxDependencies)
	case c.Delete && len(c.Text)+len(c.DependsOn) > 0:
		return errors.New("a delete has no value and no dependencies")
	case len(c.Principal) > MaxNameBytes:
		return fmt.Errorf("the principal has %d bytes", len(c.Principal))
	}
	for i, name := range c.DependsOn {
		if err := CheckConfigName(name); err != nil {
			return err
		}
		if slices.Contains(c.DependsOn[:i], name) {
			return fmt.Errorf("the dependency %s is given twice", name)
		}
	}
	return nil
}

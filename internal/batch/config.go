package batch

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	flatbuffers "github.com/google/flatbuffers/go"

	"github.com/lockstep-rsm/lockstep/internal/flat"
	"github.com/lockstep-rsm/lockstep/internal/schema"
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

var changeLayout = flat.Layout{flat.Bytes, flat.U64, flat.Bytes, flat.Bytes, flat.Strings, flat.U8, flat.U8, flat.U64, flat.Bytes}

// encodeChange returns 0, which leaves the field out, for nil.
func encodeChange(b *flatbuffers.Builder, c *ConfigChange) flatbuffers.UOffsetT {
	if c == nil {
		return 0
	}
	var names []flatbuffers.UOffsetT
	for _, name := range c.DependsOn {
		names = append(names, b.CreateString(name))
	}
	dependsOn := b.CreateVectorOfTables(names)
	id, name, text, principal := b.CreateByteVector(c.ID[:]), b.CreateString(c.Name), b.CreateString(c.Text), b.CreateString(c.Principal)
	schema.ConfigChangeStart(b)
	schema.ConfigChangeAddSince(b, c.Since)
	schema.ConfigChangeAddIfVersion(b, c.IfVersion)
	schema.ConfigChangeAddId(b, id)
	schema.ConfigChangeAddName(b, name)
	schema.ConfigChangeAddText(b, text)
	schema.ConfigChangeAddDependsOn(b, dependsOn)
	schema.ConfigChangeAddPrincipal(b, principal)
	schema.ConfigChangeAddDelete(b, c.Delete)
	schema.ConfigChangeAddCompare(b, c.Compare)
	return schema.ConfigChangeEnd(b)
}

func decodeChange(a *schema.ClusterActionRequest) (*ConfigChange, error) {
	var t schema.ConfigChange
	switch present := a.Change(&t) != nil; {
	case present != (a.Action() == schema.ActionConfigure):
		return nil, errors.New("a change to the configuration goes with the action Configure, and no other")
	case !present:
		return nil, nil
	case t.IdLength() != len(ConfigChange{}.ID):
		return nil, fmt.Errorf("a change's id has %d bytes", t.IdLength())
	}
	c := &ConfigChange{
		ID: [16]byte(t.IdBytes()), Since: t.Since(), Name: string(t.Name()), Text: string(t.Text()),
		Delete: t.Delete(), Compare: t.Compare(), IfVersion: t.IfVersion(), Principal: string(t.Principal()),
	}
	for i := range t.DependsOnLength() {
		c.DependsOn = append(c.DependsOn, string(t.DependsOn(i)))
	}
	return c, c.Check()
}

package lockstep

import (
	"slices"
	"time"
)

// Value is a value of the live configuration, as its latest change left it.
type Value struct {
	// Name is the value's name.
	Name string `json:"name"`
	// Text is what it is set to.
	Text string `json:"value"`
	// DependsOn names values that exist for as long as this one does.
	DependsOn []string `json:"depends_on,omitempty"`
	// Version is the number of the change. Changes to all values are counted together, from 1, so a name that is
	// deleted and set again never repeats a version.
	Version uint64 `json:"version"`
	// Position and Time are those of the log entry that made the change.
	Position Position  `json:"position"`
	Time     time.Time `json:"time"`
	// By is the principal that asked for the change.
	By string `json:"by"`
}

// Change is an item in the history of the live configuration.
type Change struct {
	// Value is as the change left it.
	Value
	// Deleted says that the change deleted the value, which then has no Text and no dependencies.
	Deleted bool `json:"deleted,omitempty"`
}

// ConfigUpdate is all that a watch covers, at one version of the live configuration.
type ConfigUpdate struct {
	// Version is that of the whole configuration.
	Version uint64 `json:"version"`
	// Values has the values watched and all that they depend on, each after its dependencies. Later updates share
	// them, so do not change them.
	Values []*Value `json:"values"`
	// Absent has the names asked for that do not exist.
	Absent []string `json:"absent,omitempty"`
	// Changed names the values that differ from the last update acked, in the order of Values, and then those that
	// have left Values since.
	Changed []string `json:"changed,omitempty"`
}

// Get returns the value of a name, or nil if the update has none.
func (u ConfigUpdate) Get(name string) *Value {
	if i := slices.IndexFunc(u.Values, func(v *Value) bool { return v.Name == name }); i >= 0 {
		return u.Values[i]
	}
	return nil
}

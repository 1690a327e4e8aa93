package lockstep

import "fmt"

// AppVersions is the range of application versions that a build can run.
type AppVersions struct {
	// Oldest and Newest are both included.
	Oldest uint32 `json:"oldest"`
	Newest uint32 `json:"newest"`
}

// Contains reports whether the build can run a version.
func (v AppVersions) Contains(version uint32) bool { return v.Oldest <= version && version <= v.Newest }

// String gives "2", or "1 to 3".
func (v AppVersions) String() string {
	if v.Oldest == v.Newest {
		return fmt.Sprint(v.Oldest)
	}
	return fmt.Sprintf("%d to %d", v.Oldest, v.Newest)
}

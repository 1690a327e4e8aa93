package engine

import (
	"time"

	"github.com/lockstep-rsm/lockstep/service"
)

// NewestVersion is the latest application version. Version 2 has one rule more than version 1: a new
// order may expire at most 90 days ahead. Orders that already rest keep their expiry.
const NewestVersion = 2

const longestLife = 90 * 24 * time.Hour

// UpTo returns a factory that behaves as the build did in which a version was the newest, to try an upgrade with.
func UpTo(version uint32) func() service.ClusteredService {
	return func() service.ClusteredService { return &engine{newestVersion: version} }
}

// AppVersions keeps version 1, so that a log from before the change still replays as it first ran.
func (e *engine) AppVersions() (oldest, newest uint32) { return 1, e.newestVersion }

func (e *engine) OnAppVersionChange(_, _ uint32) { e.adoptRules() }

// adoptRules is called wherever the version may have changed: also in OnStart and OnInit.
func (e *engine) adoptRules() {
	if e.host.cluster.AppVersion() >= 2 {
		e.venue.LongestLife = longestLife
	}
}

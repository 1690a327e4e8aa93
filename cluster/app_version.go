package cluster

import (
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/service"
)

// appVersionKey holds the highest application version that this member has run, if that is above 1. With it,
// an old build is refused at its start, and not only when its replay reaches the activation.
const appVersionKey = "app-version"

// askAppVersions makes the first instance, to ask it. The factory that it returns begins with that instance.
func askAppVersions(factory func() service.ClusteredService) (supported ids.AppVersions, _ func() service.ClusteredService, _ error) {
	if factory == nil {
		return supported, nil, errors.New("a service factory is required")
	}
	first := factory()
	if first == nil {
		return supported, nil, errors.New("the service factory returned nil")
	}
	if supported.Oldest, supported.Newest = first.AppVersions(); supported.Oldest == 0 || supported.Oldest > supported.Newest {
		return supported, nil, fmt.Errorf("AppVersions returned %d and %d; the oldest must be at least 1, and at most the newest", supported.Oldest, supported.Newest)
	}
	return supported, func() (next service.ClusteredService) {
		if next, first = first, nil; next == nil {
			next = factory()
		}
		return next
	}, nil
}

func (d *directory) notedAppVersion() (uint32, error) {
	version := uint32(1)
	_, err := d.store.Get(appVersionKey, &version)
	return version, err
}

func (d *directory) checkAppVersion(supported ids.AppVersions) error {
	active, err := d.notedAppVersion()
	if err == nil && active > supported.Newest {
		return fmt.Errorf("%w: %d is in force in %s, and it supports %v; run a newer build", service.ErrAppVersion, active, d.config.Dir, supported)
	}
	return err
}

func (d *directory) noteAppVersion(version uint32) error {
	noted, err := d.notedAppVersion()
	if err == nil && version > noted {
		return d.store.Put(appVersionKey, version)
	}
	return err
}

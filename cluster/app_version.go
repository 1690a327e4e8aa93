package cluster

import (
	"errors"
	"fmt"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/service"
)

// askAppVersions makes the first instance, to ask it. The factory that it returns begins with that instance.
func askAppVersions(factory func() service.ClusteredService) (supported lockstep.AppVersions, _ func() service.ClusteredService, _ error) {
	if factory == nil {
		return supported, nil, errors.New("a service factory is required")
	}
	first := factory()
	if first == nil {
		return supported, nil, errors.New("the service factory returned nil")
	}
	supported.Oldest, supported.Newest = first.AppVersions()
	if supported.Oldest == 0 || supported.Oldest > supported.Newest {
		return supported, nil, fmt.Errorf("AppVersions returned %d and %d; the oldest must be at least 1, and at most the newest", supported.Oldest, supported.Newest)
	}
	return supported, func() (next service.ClusteredService) {
		next, first = first, nil
		if next == nil {
			next = factory()
		}
		return next
	}, nil
}

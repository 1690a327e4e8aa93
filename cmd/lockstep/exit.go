package main

import (
	"errors"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

const (
	exitFailure     = 1
	exitFinding     = 3
	exitDeclined    = 4
	exitUnavailable = 5
	exitDenied      = 6

	exitHelp       = "Exit status: 0 if all is well, 3 for damage or a difference, 1 if the command could not do its work."
	clientExitHelp = "Exit status: 0 if done, 4 if declined with nothing changed, 5 if the cluster is unavailable,\n" +
		"6 if the credentials do not allow it, 1 for any other failure."
)

// finding is a fault that a command was asked to look for, such as a damaged file, as opposed to a failure of the command.
// The two have different exit statuses.
type finding struct{ error }

func (f finding) Unwrap() error { return f.error }

func exitStatus(err error) int {
	switch {
	case errors.As(err, new(finding)):
		return exitFinding
	case errors.Is(err, client.ErrDeclined):
		return exitDeclined
	case errors.Is(err, client.ErrDenied):
		return exitDenied
	case errors.Is(err, client.ErrUnavailable):
		return exitUnavailable
	}
	return exitFailure
}

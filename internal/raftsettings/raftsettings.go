// Package raftsettings guards against what dragonboat does in the working directory.
//
// As it is initialised, dragonboat's package of settings looks there for two files that override its defaults, and panics
// if the directory may not be searched. This package looks first.
//
// It must import nothing but os and errors. Go initialises, of the packages whose imports are done, the first by path. That puts
// this one before path/filepath, which imports os, and which dragonboat's package has to wait for.
package raftsettings

import (
	"errors"
	"os"
)

var standIn, errRead = look()

// look does not leave a directory that has such a file, since other packages' initialisers would then see the wrong one.
func look() (standIn bool, _ error) {
	for _, name := range []string{"dragonboat-hard-settings.json", "dragonboat-soft-settings.json"} {
		switch _, err := os.Stat(name); {
		case err == nil:
			return false, errors.New(name + " in the working directory would change Raft's settings; remove it, or start in another directory")
		case os.IsPermission(err):
			return enterStandIn(), nil
		}
	}
	return false, nil
}

// enterStandIn moves the process to a directory that has been removed, and so has no file and takes none. There is no way
// back into the one before, in which no relative path could be used either.
func enterStandIn() bool {
	dir, err := os.MkdirTemp("", "lockstep-")
	if err != nil {
		return false
	}
	defer func() { _ = os.Remove(dir) }() // at worst an empty directory stays
	return os.Chdir(dir) == nil
}

// Finish is for the initialiser of a package that imports dragonboat. If the working directory could not be searched, it
// makes that true again, so that every relative path is refused as it would have been.
func Finish() {
	if standIn {
		_ = os.Chmod(".", 0) // without it, such a path is not found
	}
}

// Err is not nil if dragonboat has read a file of settings. Raft must not start then.
func Err() error { return errRead }

//go:build !unix

package private

import "io/fs"

// Here a file's mode says nothing of who may read it.

func isOpen(fs.FileInfo) bool    { return false }
func isRoots(fs.FileInfo) bool   { return false }
func isExposed(fs.FileInfo) bool { return false }

//go:build !(linux || darwin || freebsd || netbsd || openbsd)

package backup

import (
	"os"
	"runtime"
)

// lock has nothing to do on Windows, which refuses to remove a file that is open.
func lock(*os.File) bool { return runtime.GOOS == "windows" }

package engine

import (
	"log"
	"os"
	"reflect"
	"strings"
)

// One of dragonboat's dependencies takes over the standard logger as it is initialised, and with it
// slog's default output. That logger is the embedder's, so it is put back as Go made it.
func init() {
	if strings.HasSuffix(reflect.TypeOf(log.Writer()).PkgPath(), "/capnslog") {
		log.SetOutput(os.Stderr)
		log.SetFlags(log.LstdFlags)
	}
}

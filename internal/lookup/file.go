package lookup

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/dial"
	"github.com/lockstep-rsm/lockstep/internal/private"
)

// settleTime is how long a file must have stood still. A writer that is between two lines leaves no other sign.
const settleTime = 100 * time.Millisecond

// memberFile is read by its Watcher's goroutine alone.
type memberFile struct {
	path    string
	changed chan struct{}
	logger  *slog.Logger
	// unwatched is whether the lack of a watch has been reported.
	unwatched bool
}

func (f *memberFile) read(ctx context.Context, before []string) ([]string, error) {
	// The watch comes first, so that no change falls between the two.
	err := notifications.watch(f.changed, f.places())
	if err != nil && !f.unwatched {
		f.logger.Warn("cannot watch the member file, so a change is seen only at the next lookup.interval", "file", f.path, "error", err)
	}
	f.unwatched = err != nil

	var previous []byte
	for first := true; ; first = false {
		text, err := private.Read(f.path, false)
		info, statErr := os.Stat(f.path)
		still := (statErr == nil && time.Since(info.ModTime()) >= settleTime) || (!first && bytes.Equal(text, previous))
		switch {
		// Some editors move the old file away before they put the new one there.
		case err != nil && (!first || before == nil):
			return nil, err
		case err == nil && still:
			return parse(text, before)
		}
		previous = text
		if !dial.Pause(ctx, settleTime) {
			return nil, errors.New("it is still being written")
		}
	}
}

// places returns the file's name and, if that is a link, its target, each within its real directory.
func (f *memberFile) places() (places []string) {
	path, _ := filepath.Abs(f.path)
	if dir, err := filepath.EvalSymlinks(filepath.Dir(path)); err == nil {
		places = append(places, filepath.Join(dir, filepath.Base(path)))
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		places = append(places, target)
	}
	return places
}

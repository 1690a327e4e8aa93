package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/lockstep-rsm/lockstep"
)

// Store holds objects, whose names are paths with slashes. Any goroutine may use it.
type Store interface {
	// Create stores a whole object or nothing. It fails with fs.ErrExist if the name is taken. A size of -1 is unknown.
	Create(ctx context.Context, name string, content io.Reader, size int64) error
	// Open reads from an offset: at most length bytes, or all if that is 0. It fails with fs.ErrNotExist.
	Open(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error)
	// List gives the last element of each object and folder directly within a folder, in order. A missing folder is empty.
	List(ctx context.Context, folder string) ([]string, error)
	// Remove deletes an object or an empty folder, if there is one.
	Remove(ctx context.Context, name string) error
	// Sync makes durable what others have created in a folder.
	Sync(folder string) error
	Close()
}

// OpenBucket is set by package bucket as it is initialized, so that only programs which import that link an S3 library.
// It does not use the network, and its errors do not repeat the URL, which may hold a secret.
var OpenBucket func(url string) (Store, error)

// Location is an archive as a user names it: a directory or a URL, and perhaps "#" and the incarnation of one history.
type Location struct {
	Path    string
	History lockstep.Incarnation
}

// ParseLocation takes a "#" for part of the path, unless an incarnation follows it.
func ParseLocation(text string) Location {
	var history lockstep.Incarnation
	if i := strings.LastIndexByte(text, '#'); i > 0 && history.UnmarshalText([]byte(text[i+1:])) == nil {
		return Location{Path: text[:i], History: history}
	}
	return Location{Path: text}
}

// IsURL is false for a directory.
func (l Location) IsURL() bool { return strings.Contains(l.Path, "://") }

// String leaves out a URL's parameters and any password.
func (l Location) String() string {
	if !l.IsURL() {
		return l.Path
	}
	scheme, rest, _ := strings.Cut(l.Path, "://")
	rest, _, _ = strings.Cut(rest, "?")
	return scheme + "://" + rest[strings.LastIndexByte(rest, '@')+1:]
}

// Exists reports whether a path is meant as an archive: it is a URL, names a history, or is a directory with an archive's files.
func Exists(files vfs.FS, path string) bool {
	l := ParseLocation(path)
	if l.IsURL() || l.History != 0 {
		return true
	}
	_, labelErr := files.Stat(files.PathJoin(l.Path, labelName))
	_, historiesErr := files.Stat(files.PathJoin(l.Path, historiesFolder))
	return path != "" && (labelErr == nil || historiesErr == nil)
}

func (l Location) connect(files vfs.FS) (Store, error) {
	switch {
	case l.Path == "":
		return nil, errors.New("no archive is given")
	case !l.IsURL():
		return &directory{fs: files, root: l.Path}, nil
	case !strings.HasPrefix(l.Path, "s3://"):
		return nil, errors.New("an archive is a directory, or a URL that starts with s3://")
	case OpenBucket == nil:
		return nil, fmt.Errorf("this program cannot use a bucket; build it with: import _ %q", "github.com/lockstep-rsm/lockstep/cluster/bucket")
	}
	return OpenBucket(l.Path)
}

package lookup

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"

	"github.com/fsnotify/fsnotify"
)

// notifications is shared by the process, since Linux gives a user 128 inotify instances by default.
var notifications notifier

// notifier watches directories, since a watch on a file ends when another is renamed over it.
type notifier struct {
	// life is held while watches come and go. The goroutine that passes events on never takes it.
	life    sync.Mutex
	watcher *fsnotify.Watcher
	done    chan struct{}
	// users counts the files that are watched in each directory.
	users map[string]int

	mu    sync.Mutex
	files map[chan struct{}][]string
}

// watch replaces the files whose changes a channel is told of. With none, the channel is forgotten.
func (n *notifier) watch(changed chan struct{}, files []string) (err error) {
	n.life.Lock()
	defer n.life.Unlock()
	if n.watcher == nil {
		if len(files) == 0 {
			return nil
		}
		if n.watcher, err = fsnotify.NewWatcher(); err != nil {
			return err
		}
		n.done, n.users, n.files = make(chan struct{}), map[string]int{}, map[chan struct{}][]string{}
		go n.run(n.watcher, n.done)
	}
	n.mu.Lock()
	old := n.files[changed]
	n.files[changed] = files
	if len(files) == 0 {
		delete(n.files, changed)
	}
	n.mu.Unlock()
	for _, file := range files {
		n.users[filepath.Dir(file)]++
		// It is added each time, since a directory that was removed and made again has lost its watch.
		if failure := n.watcher.Add(filepath.Dir(file)); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	for _, file := range old {
		dir := filepath.Dir(file)
		n.users[dir]--
		if n.users[dir] == 0 {
			delete(n.users, dir)
			_ = n.watcher.Remove(dir) // it may have gone with its directory
		}
	}
	if len(n.users) == 0 {
		_ = n.watcher.Close()
		<-n.done
		n.watcher = nil
	}
	return err
}

func (n *notifier) run(watcher *fsnotify.Watcher, done chan<- struct{}) {
	defer close(done)
	for {
		select {
		case event, open := <-watcher.Events:
			if !open {
				return
			}
			// A name that comes or goes beside the file may be a link on the way to it, as a ConfigMap's ..data is.
			renames := event.Has(fsnotify.Create | fsnotify.Rename | fsnotify.Remove)
			n.tell(func(file string) bool {
				return file == event.Name || (renames && filepath.Dir(file) == filepath.Dir(event.Name))
			})
		case _, open := <-watcher.Errors:
			if !open {
				return
			}
			n.tell(func(string) bool { return true }) // events may have been lost
		}
	}
}

func (n *notifier) tell(concerns func(file string) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for changed, files := range n.files {
		if slices.ContainsFunc(files, concerns) {
			signal(changed)
		}
	}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

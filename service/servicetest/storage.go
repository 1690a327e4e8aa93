package servicetest

import (
	"bytes"
	"errors"
	"io"

	"github.com/lockstep-rsm/lockstep/internal/control"
	"github.com/lockstep-rsm/lockstep/internal/image"
	"github.com/lockstep-rsm/lockstep/internal/stream"
	"github.com/lockstep-rsm/lockstep/service"
)

// storage is an agent's log, image store and stream store. It holds one entry, one image, and that entry's events.
type storage struct {
	commit service.LogPosition
	entry  control.Entry
	image  savedImage
	events []published
}

type published struct {
	stream string
	Event
}

// savedImage is never changed. The zero value is the empty state before the first entry.
type savedImage struct {
	position service.LogPosition
	bytes    []byte
}

func (s savedImage) sections() (agent, written []byte, err error) {
	r, err := image.NewReader(bytes.NewReader(s.bytes))
	if err != nil {
		return nil, nil, err
	}
	read := func(section image.Section) []byte {
		beginErr := r.Begin(section)
		content, readErr := io.ReadAll(r)
		err = errors.Join(err, beginErr, readErr)
		return content
	}
	agent, written = read(image.Agent), read(image.Service)
	return agent, written, err
}

func (s *storage) CommitPosition() service.LogPosition { return s.commit }

func (s *storage) Committed() <-chan struct{} { return nil }

func (s *storage) Read(service.LogPosition) (control.Entry, bool, error) { return s.entry, true, nil }

func (s *storage) Save(position service.LogPosition, write func(io.Writer) error) error {
	buffer := bytes.NewBuffer(make([]byte, 0, len(s.image.bytes)))
	err := write(buffer)
	s.image = savedImage{position, buffer.Bytes()}
	return err
}

func (s *storage) Open(service.LogPosition) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(s.image.bytes)), nil
}

func (s *storage) Join(service.LogPosition, int64, map[string]uint64) service.LogPosition { return 0 }

func (s *storage) Reconcile(heads map[string]uint64) map[string]uint64 { return heads }

func (s *storage) Sync() error { return nil }

func (s *storage) Append(chunks []stream.Output) error {
	for _, out := range chunks {
		for chunk := stream.Peek(bytes.Clone(out.Chunk)); chunk.Events.Count > 0; {
			s.events = append(s.events, published{out.Stream, chunk.Next(incarnation)})
		}
	}
	return nil
}

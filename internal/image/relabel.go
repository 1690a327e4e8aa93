package image

import (
	"io"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Relabel copies an image as another cluster's. All but the name and the incarnation in its header stays the same.
func Relabel(to io.Writer, from io.Reader, cluster ids.Cluster) error {
	r, err := NewReader(from)
	if err != nil {
		return err
	}
	h := r.Header
	h.Cluster = cluster
	w := NewWriter(to, h)
	for _, section := range []Section{Agent, Service} {
		if err := r.Begin(section); err != nil {
			return err
		}
		w.Begin(section)
		if _, err := io.Copy(w, r); err != nil {
			return err
		}
	}
	if err := r.Finish(); err != nil {
		return err
	}
	return w.Close()
}

package planted

import (
	"fmt"
	"io"

	"github.com/lockstep-rsm/lockstep/service"
)

// These services keep their state in the wrong place, or change it at the wrong time.

var lastOrder int

type packageVariable struct{ sound }

func (*packageVariable) OnSessionMessage(s *service.ClientSession, _ []byte) {
	lastOrder++
	s.Offer(fmt.Append(nil, lastOrder))
}

type keepsMessage struct{ sound }

func (k *keepsMessage) OnSessionMessage(s *service.ClientSession, msg []byte) {
	s.Offer(k.state.Last)
	k.state.Last = msg
}

type countsQueries struct{ sound }

func (c *countsQueries) OnQuery(service.Query) (service.Answer, error) {
	c.state.Count++
	return service.Answer{}, nil
}

type drainsOnSnapshot struct{ sound }

func (d *drainsOnSnapshot) OnSessionMessage(s *service.ClientSession, msg []byte) {
	d.state.Orders = append(d.state.Orders, string(msg))
	s.Offer(fmt.Append(nil, len(d.state.Orders)))
}

func (d *drainsOnSnapshot) OnTakeSnapshot(w io.Writer) error {
	err := d.sound.OnTakeSnapshot(w)
	d.state.Orders = nil
	return err
}

type missingField struct {
	sound
	volume int
}

func (m *missingField) OnSessionMessage(s *service.ClientSession, msg []byte) {
	m.volume += len(msg)
	s.Offer(fmt.Append(nil, m.volume))
}

// panicsAfterLoad makes its scratch map in OnInit, which a node that starts from a snapshot never runs.
type panicsAfterLoad struct {
	sound
	scratch map[int]bool
}

func (p *panicsAfterLoad) OnInit() { p.scratch = map[int]bool{} }

func (p *panicsAfterLoad) OnSessionMessage(_ *service.ClientSession, msg []byte) {
	p.scratch[len(msg)] = true
}

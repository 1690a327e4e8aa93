package consensus

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/lockstep-rsm/lockstep/internal/confirm"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// topic is the first byte of a conversation between two members, outside Raft.
type topic uint8

const (
	imageTopic topic = iota + 1
	eventsTopic
	versionsTopic
	handoverTopic
	surveyTopic
	healthTopic
	reportsTopic
	clockTopic
)

func (m *Module) exchange(ctx context.Context, with ids.Member, about topic, ask func(io.ReadWriter) error) error {
	return m.replica.Transport.Exchange(ctx, with, onTopic(about, ask))
}

func onTopic(about topic, ask func(io.ReadWriter) error) func(io.ReadWriter) error {
	return func(peer io.ReadWriter) error {
		if err := binary.Write(peer, binary.LittleEndian, about); err != nil {
			return err
		}
		return ask(peer)
	}
}

func (m *Module) answer(peer io.ReadWriter, from ids.Replica) error {
	var about topic
	switch err := binary.Read(peer, binary.LittleEndian, &about); {
	case err != nil:
		return err
	case m.diverged():
		return confirm.ErrDiverged
	case about == reportsTopic:
		m.peerLinks.arrived()
		return m.confirmer.receiveReports(from, peer)
	case about == clockTopic:
		return m.time.answer(peer)
	case about == imageTopic:
		return m.serveImage(peer)
	case about == eventsTopic:
		return m.serveEvents(peer)
	case about == versionsTopic:
		return binary.Write(peer, binary.LittleEndian, m.config.AppVersions)
	case about == healthTopic:
		return m.serveHealth(peer)
	case about == handoverTopic:
		return m.serveInterview(peer)
	case about == surveyTopic:
		return m.serveSurvey(peer)
	}
	return fmt.Errorf("unknown topic %d", about)
}

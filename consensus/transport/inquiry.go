package transport

import (
	"context"
	"io"
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
)

// Inquire is Exchange for a node that may be no member, or not know its incarnation, which is then 0. It must
// still have a member's certificate. Config.Inquired has the other end, and Config.Vet is not asked.
func (t *Transport) Inquire(ctx context.Context, with ids.Member, address string, ask func(peer io.ReadWriter) error) error {
	o, err := t.dialAt(ids.Replica(with), address, inquiryStream)
	if err != nil {
		return err
	}
	defer o.close()
	defer context.AfterFunc(ctx, o.close)()
	return ask(impatient{o.conn})
}

func (t *Transport) answerInquiry(conn net.Conn, peer hello) error {
	replica := peer.From
	if peer.Incarnation == 0 {
		replica = 0
	}
	if err := conn.SetDeadline(time.Now().Add(handshakeTimeout)); err != nil || t.config.Inquired == nil {
		return err
	}
	return t.config.Inquired(conn, peer.From.Member(), replica)
}

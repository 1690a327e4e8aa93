package transport

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

const version = 5

var magic = [7]byte{'L', 'S', 'T', 'R', 'A', 'F', 'T'}

// stream is what a connection carries.
type stream uint8

const (
	messageStream stream = iota + 1
	callStream
	// guestStream is a call from a node that has not been vetted.
	guestStream
)

func (s stream) isRafts() bool { return s != callStream && s != guestStream }

// hello opens a connection. The other end answers with one verdict, and after a welcome with its replica. Every
// version must keep its size, or a member of another would never get as far as the verdict.
type hello struct {
	Magic       [7]byte
	Version     uint8
	ClusterName [sha256.Size]byte
	Incarnation lockstep.Incarnation
	From, To    ids.Replica
	Stream      stream
}

func (h hello) isGuest() bool { return h.Stream == guestStream }

// verdict must stay below 21, since it may be the first byte that a TLS client hears; see pki.LooksLikeTLS.
type verdict uint8

const (
	welcome verdict = iota + 1
	otherVersion
	otherCluster
	otherIncarnation
	otherMember
	notMember
	busy
	needsTLS
	lacksTLS
	badCertificate
	removedMember
)

// refusal is a verdict against a connection.
type refusal struct{ verdict verdict }

func (r refusal) Error() string {
	switch r.verdict {
	case otherVersion:
		return "the two ends speak different versions of the peer protocol; stop all members, and start them on one release of Lockstep"
	case otherCluster:
		return "the two ends belong to different clusters"
	case otherIncarnation:
		return "the two ends belong to different incarnations of the cluster; were they formatted with the same member ids?"
	case otherMember:
		return "the address belongs to another member; do the nodes have the same member list?"
	case notMember:
		return "the dialling end is not among the other's members"
	case busy:
		return "the accepting end has as many connections that are not yet authenticated as max_unauthenticated allows"
	case needsTLS:
		return "the accepting end requires TLS, and the dialling end's config has no tls section"
	case lacksTLS:
		return "the dialling end speaks TLS, and the accepting end's config has no tls section"
	case badCertificate:
		return "the accepting end does not take the dialling end's certificate"
	case removedMember:
		return "the dialling end's member has been removed from the cluster"
	}
	return fmt.Sprintf("the other end is no Lockstep peer: it answered %d", r.verdict)
}

func (t *Transport) hello(to ids.Replica, s stream) hello {
	c := t.config
	return hello{
		Magic: magic, Version: version, ClusterName: sha256.Sum256([]byte(c.Cluster.Name)),
		Incarnation: c.Cluster.Incarnation, From: c.Replica(), To: to, Stream: s,
	}
}

var errOtherReplica = errors.New("the member has another data directory than the one that is wanted")

// greet returns the connection to use, which is within TLS if there are keys, and the replica that has answered.
func (t *Transport) greet(conn net.Conn, opening hello) (_ net.Conn, reached ids.Replica, err error) {
	to := opening.To
	if t.config.Keys != nil {
		secured, err := t.config.Keys.Connect(conn, to.Member())
		if plain, ok := errors.AsType[*pki.NotTLS](err); ok {
			// A verdict in the clear proves nothing, so not even a welcome lets the connection go on.
			if v, _ := readVerdict(plain.Said); v == busy {
				return nil, 0, refusal{busy}
			}
			return nil, 0, refusal{lacksTLS}
		} else if err != nil {
			return nil, 0, err
		}
		conn = secured
		if err := conn.SetDeadline(time.Now().Add(t.roundTripLimit())); err != nil {
			return nil, 0, err
		}
	}
	if err := binary.Write(conn, binary.LittleEndian, opening); err != nil {
		return nil, 0, err
	}
	if v, err := readVerdict(conn); err != nil {
		return nil, 0, err
	} else if v != welcome {
		return nil, 0, refusal{v}
	}
	err = binary.Read(conn, binary.LittleEndian, &reached)
	if err == nil && (reached.Member() != to.Member() || (opening.Stream.isRafts() && reached != to)) {
		err = errOtherReplica
	}
	return conn, reached, err
}

func readVerdict(from io.Reader) (v verdict, err error) {
	err = binary.Read(from, binary.LittleEndian, &v)
	return v, err
}

// admit returns the connection to use, and a hello whose From has been proved if there are keys.
func (t *Transport) admit(stranger *accept.Stranger) (conn net.Conn, got hello, err error) {
	conn = stranger
	var secured *pki.Conn
	if t.config.Keys != nil {
		stranger.Compute(func() { secured, err = t.config.Keys.Accept(stranger) })
		if _, plain := errors.AsType[*pki.NotTLS](err); plain {
			return nil, got, refuse(conn, needsTLS)
		} else if err != nil {
			return nil, got, err
		}
		conn = secured
	}
	if err := binary.Read(conn, binary.LittleEndian, &got); err != nil {
		return nil, got, err
	}
	switch {
	case pki.LooksLikeTLS(got.Magic[0]):
		return nil, got, refuse(conn, lacksTLS)
	case got.Magic != magic:
		return nil, got, errors.New("not a Lockstep peer")
	case secured != nil:
		switch err := secured.VerifyMember(got.From.Member()); {
		case errors.Is(err, pki.ErrRemoved) && got.isGuest():
			// That is how its node learns of the removal, or of a new invitation. A guest is told nothing else.
		case errors.Is(err, pki.ErrRemoved):
			_ = refuse(conn, removedMember) // err names the member
			return nil, got, err
		case err != nil:
			_ = refuse(conn, badCertificate) // err says more
			return nil, got, err
		}
	}
	if v := t.judge(got); v != welcome {
		return nil, got, refuse(conn, v)
	}
	if err := stranger.Leave(); err != nil {
		return nil, got, err
	}
	self := t.config.Replica()
	_, err = conn.Write(binary.LittleEndian.AppendUint64([]byte{byte(welcome)}, uint64(self)))
	if got.Stream.isRafts() && got.To != self {
		err = errOtherReplica
	}
	return conn, got, err
}

func (t *Transport) judge(got hello) verdict {
	want, guest := t.hello(t.config.Replica(), got.Stream), got.isGuest()
	// A joiner may have been let in while this member was away. That is for Config.Vet to judge.
	known, _ := t.config.Roster.Standing(got.From.Member())
	known = known || guest || !got.From.IsFounder()
	switch {
	case got.Version != version:
		return otherVersion
	case got.ClusterName != want.ClusterName:
		return otherCluster
	case got.Incarnation != want.Incarnation && (!guest || got.Incarnation != 0):
		return otherIncarnation
	case got.To.Member() != want.To.Member():
		return otherMember
	case !known || got.From.Member() == got.To.Member():
		return notMember
	}
	return welcome
}

// refuse tells the other end why it is refused.
func refuse(to io.Writer, v verdict) error {
	_ = binary.Write(to, binary.LittleEndian, v) // the refusal says more
	return refusal{v}
}

func (t *Transport) vet(conn net.Conn, peer ids.Replica, dialled bool) error {
	if t.config.Vet == nil {
		return nil
	}
	return errors.Join(conn.SetDeadline(time.Now().Add(t.roundTripLimit())), t.config.Vet(conn, peer, dialled), conn.SetDeadline(time.Time{}))
}

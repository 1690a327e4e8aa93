package transport

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/accept"
	"github.com/lockstep-rsm/lockstep/internal/ids"
	"github.com/lockstep-rsm/lockstep/internal/pki"
)

const (
	version          = 1
	handshakeTimeout = time.Second
)

var magic = [7]byte{'L', 'S', 'T', 'R', 'A', 'F', 'T'}

// stream is what a connection carries.
type stream uint8

const (
	messageStream stream = iota + 1
	snapshotStream
	exchangeStream
)

// hello opens a connection. The other end answers with one verdict.
type hello struct {
	Magic       [7]byte
	Version     uint8
	ClusterName [sha256.Size]byte
	Incarnation ids.Incarnation
	From, To    ids.Member
	Stream      stream
}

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
)

// refusal is a verdict against a connection.
type refusal struct{ verdict verdict }

func (r refusal) Error() string {
	switch r.verdict {
	case otherVersion:
		return "the two ends speak different versions of the peer protocol"
	case otherCluster:
		return "the two ends belong to different clusters"
	case otherIncarnation:
		return "the two ends belong to different incarnations of the cluster; were they formatted with the same member ids?"
	case otherMember:
		return "the address belongs to another member; do the nodes have the same member list?"
	case notMember:
		return "the dialling end is not among the other's peers; do the nodes have the same member list?"
	case busy:
		return "the accepting end has as many connections that are not yet authenticated as max_unauthenticated allows"
	case needsTLS:
		return "the accepting end requires TLS, and the dialling end's config has no tls section"
	case lacksTLS:
		return "the dialling end speaks TLS, and the accepting end's config has no tls section"
	case badCertificate:
		return "the accepting end does not take the dialling end's certificate"
	}
	return fmt.Sprintf("the other end is no Lockstep peer: it answered %d", r.verdict)
}

func (t *Transport) hello(to ids.Member, s stream) hello {
	c := t.config
	return hello{
		Magic: magic, Version: version, ClusterName: sha256.Sum256([]byte(c.Cluster.Name)),
		Incarnation: c.Cluster.Incarnation, From: c.Member, To: to, Stream: s,
	}
}

// greet returns the connection to use, which is within TLS if there are keys.
func (t *Transport) greet(conn net.Conn, to ids.Member, s stream) (net.Conn, error) {
	if t.config.Keys != nil {
		secured, err := t.config.Keys.Connect(conn, to)
		if plain, ok := errors.AsType[*pki.NotTLS](err); ok {
			// A verdict in the clear proves nothing, so not even a welcome lets the connection go on.
			if v, _ := readVerdict(plain.Said); v == busy {
				return nil, refusal{busy}
			}
			return nil, refusal{lacksTLS}
		} else if err != nil {
			return nil, err
		}
		conn = secured
	}
	if err := binary.Write(conn, binary.LittleEndian, t.hello(to, s)); err != nil {
		return nil, err
	}
	v, err := readVerdict(conn)
	if err == nil && v != welcome {
		err = refusal{v}
	}
	return conn, err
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
			return nil, got, pronounce(conn, needsTLS)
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
		return nil, got, pronounce(conn, lacksTLS)
	case got.Magic != magic:
		return nil, got, errors.New("not a Lockstep peer")
	case secured != nil:
		if err := secured.VerifyMember(got.From); err != nil {
			_ = pronounce(conn, badCertificate) // err says more
			return nil, got, err
		}
	}
	v := t.judge(got)
	if v == welcome {
		if err := stranger.Leave(); err != nil {
			return nil, got, err
		}
	}
	return conn, got, pronounce(conn, v)
}

func (t *Transport) judge(got hello) verdict {
	want := t.hello(t.config.Member, got.Stream)
	known, _ := t.config.Roster.Standing(got.From)
	switch {
	case got.Version != version:
		return otherVersion
	case got.ClusterName != want.ClusterName:
		return otherCluster
	case got.Incarnation != want.Incarnation:
		return otherIncarnation
	case got.To != want.To:
		return otherMember
	case !known || got.From == got.To:
		return notMember
	}
	return welcome
}

// pronounce returns nil only for a welcome that was sent.
func pronounce(to io.Writer, v verdict) error {
	if err := binary.Write(to, binary.LittleEndian, v); v == welcome {
		return err
	}
	return refusal{v}
}

func (t *Transport) vet(conn net.Conn, peer ids.Member, dialled bool) error {
	if t.config.Vet == nil {
		return nil
	}
	return errors.Join(conn.SetDeadline(time.Now().Add(handshakeTimeout)), t.config.Vet(conn, peer, dialled), conn.SetDeadline(time.Time{}))
}

package transport

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/ids"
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

type verdict uint8

const (
	welcome verdict = iota + 1
	otherVersion
	otherCluster
	otherIncarnation
	otherMember
)

// refusal is a verdict against a connection, which waiting will not change.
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

func (t *Transport) greet(conn io.ReadWriter, to ids.Member, s stream) error {
	if err := binary.Write(conn, binary.LittleEndian, t.hello(to, s)); err != nil {
		return err
	}
	var v verdict
	if err := binary.Read(conn, binary.LittleEndian, &v); err != nil {
		return err
	}
	if v != welcome {
		return refusal{v}
	}
	return nil
}

func (t *Transport) admit(conn io.ReadWriter) (hello, error) {
	var got hello
	if err := binary.Read(conn, binary.LittleEndian, &got); err != nil {
		return got, err
	}
	want, v := t.hello(t.config.Member, got.Stream), welcome
	switch {
	case got.Magic != magic:
		return got, errors.New("not a Lockstep peer")
	case got.Version != version:
		v = otherVersion
	case got.ClusterName != want.ClusterName:
		v = otherCluster
	case got.Incarnation != want.Incarnation:
		v = otherIncarnation
	case got.To != want.To:
		v = otherMember
	}
	if err := binary.Write(conn, binary.LittleEndian, v); err != nil || v == welcome {
		return got, err
	}
	return got, refusal{v}
}

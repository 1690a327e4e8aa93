package soundlibs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"example.com/library"
	"example.com/shop/pb"
	old "github.com/golang/protobuf/proto"
	"github.com/lockstep-rsm/lockstep/service"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

type messages struct {
	service.Base
	order          *pb.Order
	orders         map[int]*pb.Order
	prices         *structpb.Struct
	theirs         *library.Message
	at             *timestamppb.Timestamp
	options, later proto.MarshalOptions
	entries        protoreflect.Map
	log            interface{ Warn(string, ...any) }
	note           string
}

func NewMessages() service.ClusteredService {
	return &messages{options: proto.MarshalOptions{Deterministic: true}, log: slog.Default()}
}

func (m *messages) OnStart(_ service.Cluster, snapshot *service.Snapshot) error {
	m.later.Deterministic = true
	m.options = proto.MarshalOptions{Deterministic: true}
	b, _ := io.ReadAll(snapshot)
	return fmt.Errorf("reading the snapshot: %w", proto.Unmarshal(b, m.prices))
}

var (
	deterministic = proto.MarshalOptions{Deterministic: true}
	marshal       = deterministic.Marshal
)

func marshalSorted(o proto.MarshalOptions, m proto.Message) ([]byte, error) {
	o.Deterministic = true
	return o.Marshal(m)
}

func (m *messages) OnTakeSnapshot(w io.Writer) error {
	proto.Marshal(m.order)
	proto.Marshal(proto.Clone(m.order))
	anypb.New(m.at)
	old.Marshal(m.order)
	proto.MarshalOptions{Deterministic: true}.MarshalAppend(nil, m.prices)
	m.options.Marshal(m.prices)
	m.later.Marshal(m.prices)
	marshal(m.prices)
	marshalSorted(proto.MarshalOptions{}, m.prices)
	anypb.MarshalFrom(&anypb.Any{}, m.prices, deterministic)
	protodelim.MarshalOptions{MarshalOptions: deterministic}.MarshalTo(w, m.prices)
	protodelim.MarshalOptions{MarshalOptions: proto.MarshalOptions{Deterministic: true}}.MarshalTo(w, m.prices)
	buffer := old.NewBuffer(nil)
	buffer.SetDeterministic(true)
	buffer.Marshal(m.prices)
	b, err := deterministic.Marshal(m.prices)
	if err != nil {
		return err
	}
	_, err = w.Write(b)
	return err
}

func (m *messages) OnSessionOpen(c *service.ClientSession) {
	var keys []string
	total, copied := int64(0), map[string]int64{}
	m.entries.Range(func(k protoreflect.MapKey, v protoreflect.Value) bool {
		if !v.IsValid() {
			return true
		}
		keys = append(keys, k.String())
		total += v.Int()
		copied[k.String()] = v.Int()
		return true
	})
	for k := range m.entries.Range {
		keys = append(keys, k.String())
	}
	slices.Sort(keys)
	for _, o := range m.orders {
		total += int64(proto.Size(o))
	}
	protorange.Options{Stable: true}.Range(m.order.ProtoReflect(), nil, nil)
	m.at = timestamppb.New(time.Unix(total, 0))

	b, _ := protojson.Marshal(m.order)
	var compact bytes.Buffer
	json.Compact(&compact, b)
	c.Offer(compact.Bytes())
	b, _ = json.Marshal(m.prices)
	c.Offer(b)
	m.note = fmt.Sprintf("%d%% %T %s %v", total, m.order, m.order.Note, structpb.NullValue_NULL_VALUE)
	m.note = structpb.NullValue_NULL_VALUE.String() + old.CompactTextString(m.order) + fmt.Sprint(m.order.Side)
}

var errMalformed = errors.New("malformed")

func parse(b []byte, into proto.Message) error {
	if err := library.Decode(b, into); err != nil {
		slog.Warn("cannot parse: "+err.Error(), "into", fmt.Sprint(into))
		return errMalformed
	}
	return nil
}

func (m *messages) OnSessionMessage(c *service.ClientSession, msg []byte) {
	if err := parse(msg, m.order); err != nil {
		c.Offer([]byte(err.Error()))
	}
	err := proto.Unmarshal(msg, m.order)
	if errors.Is(err, proto.Error) {
		m.log.Warn("malformed", "error", err, "order", m.order.String(), "json", protojson.Format(m.order))
		c.Offer([]byte("malformed"))
	} else if err != nil {
		panic(err)
	}
	if err = parse(msg, m.prices); err != nil {
		c.Close(1, err.Error())
	}
	m.note = m.order.String() //lockstep:ignore every node runs one binary
}

func (m *messages) OnQuery(q service.Query) (service.Answer, error) {
	var request pb.Order
	if err := proto.Unmarshal(q.Request, &request); err != nil {
		return service.Answer{}, err
	}
	copied := proto.CloneOf(m.order)
	proto.Merge(copied, m.order)
	copied.ProtoReflect().Clear(nil)
	copied.Note = m.theirs.GetNote()
	b, err := proto.Marshal(copied)
	return service.Answer{Payload: b}, err
}

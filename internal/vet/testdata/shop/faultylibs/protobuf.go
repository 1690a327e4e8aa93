package faultylibs

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"example.com/library"
	"example.com/shop/pb"
	old "github.com/golang/protobuf/proto"
	"github.com/lockstep-rsm/lockstep/service"
	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

type messages struct {
	service.Base
	order   *pb.Order
	prices  *structpb.Struct
	packed  *anypb.Any
	blob    *wrapperspb.BytesValue
	theirs  *library.Message
	options proto.MarshalOptions
	entries protoreflect.Map
	seen    map[string]bool
	note    string
	failure error
}

func (*messages) OnStart(service.Cluster, *service.Snapshot) error { return nil }

var partial = proto.MarshalOptions{AllowPartial: true}

func marshalWith(o proto.MarshalOptions, m proto.Message) { o.Marshal(m) } // want encoder

func (m *messages) OnTakeSnapshot(w io.Writer) error {
	proto.Marshal(m.prices)                                      // want encoder
	proto.Marshal(structpb.NewBoolValue(true))                   // want encoder
	proto.Marshal(&pb.Stock{})                                   // want encoder
	proto.Marshal(&pb.Extendable{})                              // want encoder
	proto.Marshal(dynamicpb.NewMessage(nil))                     // want encoder
	proto.Marshal(proto.Clone(m.prices))                         // want encoder
	proto.MarshalOptions{}.MarshalAppend(nil, m.prices)          // want encoder
	proto.MarshalOptions{Deterministic: false}.Marshal(m.prices) // want encoder
	partial.Marshal(m.prices)                                    // want encoder
	m.options.Marshal(m.prices)                                  // want encoder
	marshalWith(proto.MarshalOptions{Deterministic: true}, m.prices)
	marshalWith(proto.MarshalOptions{}, m.prices)
	var sometimes proto.MarshalOptions
	if m.note == "" {
		sometimes.Deterministic = true
	}
	sometimes.Marshal(m.prices)                        // want encoder
	anypb.New(m.prices)                                // want encoder
	new(anypb.Any).MarshalFrom(m.prices)               // want encoder
	anypb.MarshalFrom(&anypb.Any{}, m.prices, partial) // want encoder
	protodelim.MarshalTo(w, m.prices)                  // want encoder
	protodelim.MarshalOptions{}.MarshalTo(w, m.prices) // want encoder
	old.Marshal(m.prices)                              // want encoder
	old.NewBuffer(nil).Marshal(m.prices)               // want encoder
	unpacked, _ := m.packed.UnmarshalNew()
	proto.Marshal(unpacked) // want encoder

	text, err := prototext.Marshal(m.order) // want build
	w.Write(text)
	fmt.Fprintln(w, m.order) // want build
	return err
}

func (m *messages) OnSessionOpen(c *service.ClientSession) {
	m.entries.Range(func(k protoreflect.MapKey, _ protoreflect.Value) bool { // want map-order
		return c.Offer([]byte(k.String()))
	})
	var names []string
	m.order.ProtoReflect().Range(func(f protoreflect.FieldDescriptor, _ protoreflect.Value) bool { // want map-order
		names = append(names, f.JSONName())
		return true
	})
	m.note = names[0]
	count := 0
	m.entries.Range(func(_ protoreflect.MapKey, v protoreflect.Value) bool { // want map-order
		count++
		if v.Bool() {
			return false
		}
		return true
	})
	for k := range m.entries.Range { // want map-order
		m.note = k.String()
	}
	each := m.entries.Range // want map-order
	each(m.visit)
	m.entries.Range(m.visit)                                                              // want map-order
	proto.RangeExtensions(m.order, nil)                                                   // want map-order
	protorange.Range(m.order.ProtoReflect(), func(protopath.Values) error { return nil }) // want map-order
	protorange.Options{}.Range(m.order.ProtoReflect(), nil, nil)                          // want map-order
}

func (m *messages) visit(k protoreflect.MapKey, _ protoreflect.Value) bool {
	m.note = k.String()
	return true
}

type described struct{ order *pb.Order }

func (d described) String() string { return "order " + d.order.String() } // want build

func (m *messages) OnSessionResume(c *service.ClientSession) {
	b, _ := protojson.Marshal(m.order) // want build
	c.Offer(b)
	b, _ = protojson.MarshalOptions{}.MarshalAppend(nil, m.order) // want build
	c.Offer(append([]byte{1}, b...))
	b, _ = m.prices.MarshalJSON() // want build
	c.Close(uint32(len(b)), "")
	m.note = prototext.Format(m.order)                     // want build
	m.note = m.order.String()                              // want build
	m.note = strings.TrimSpace(m.prices.String())          // want build
	m.note = fmt.Stringer(m.order).String()                // want build
	m.note = fmt.Sprintf("%T %v", m.order, m.order)        // want build
	m.note = fmt.Sprint([]*pb.Order{m.order})              // want build
	m.note = fmt.Sprint(struct{ Last *pb.Order }{m.order}) // want build
	m.note = fmt.Sprint(m.prices.Fields[""].Kind)          // want build
	m.note = fmt.Sprint(described{m.order})
	if m.seen[m.order.String()] { // want build
		c.Offer(fmt.Appendf(nil, "%s", m.order)) // want build
	}
}

func refuse(c *service.ClientSession, err error) { c.Offer([]byte("refused: " + err.Error())) }

func parse(b []byte) (*pb.Order, error) {
	o := new(pb.Order)
	if err := proto.Unmarshal(b, o); err != nil { // want build
		return nil, fmt.Errorf("parsing: %w", err)
	}
	return o, nil
}

func explain(reply *pb.Order, err error) { reply.Note = err.Error() }

func (m *messages) OnSessionMessage(c *service.ClientSession, msg []byte) {
	if _, err := parse(msg); err != nil {
		refuse(c, err)
	}
	refuse(c, errors.Join(library.Decode(msg, m.order))) // want build
	refuse(c, old.Unmarshal(msg, m.order))               // want build
	c.Close(1, fmt.Sprint(protowire.ParseError(-1)))     // want build
	m.failure = m.packed.UnmarshalTo(m.order)            // want build
	explain(&pb.Order{}, proto.Unmarshal(msg, m.order))  // want build
	err := protojson.Unmarshal(msg, m.order)             // want build
	proto.Marshal(&pb.Order{Note: err.Error()})
	if proto.CheckInitialized(m.order).Error() == "proto: bad" { // want build
		m.blob = wrapperspb.Bytes(msg) // want borrowed
	}
}

func (m *messages) OnQuery(q service.Query) (service.Answer, error) {
	proto.Unmarshal(q.Request, m.order)                            // want read-only
	proto.UnmarshalOptions{}.Unmarshal(q.Request, m.order)         // want read-only
	protojson.Unmarshal(q.Request, m.order)                        // want read-only
	old.Unmarshal(q.Request, m.order)                              // want read-only
	anypb.UnmarshalTo(m.packed, m.order, proto.UnmarshalOptions{}) // want read-only
	proto.Merge(m.order, &pb.Order{})                              // want read-only
	m.prices.Reset()                                               // want read-only
	m.theirs.SetNote("")                                           // want read-only
	delete(m.prices.GetFields(), "")                               // want read-only
	m.order.ProtoReflect().Clear(nil)                              // want read-only
	m.order.ProtoReflect().Get(nil).List().Truncate(0)             // want read-only
	b, err := protojson.Marshal(m.order)                           // want build
	return service.Answer{Payload: b}, err
}

package vet

import (
	"go/types"
	"regexp"
	"slices"
)

// Prefixes of the IDs in protobuf's two APIs, for the lists here and in known.go.
const (
	protobufPath     = "google.golang.org/protobuf"
	protoreflectPath = protobufPath + "/reflect/protoreflect"
	wellKnownTypes   = protobufPath + "/types/(known/.*|descriptorpb|dynamicpb|pluginpb)"
	oldProtobufPath  = "github.com/golang/protobuf"
	eitherProtobuf   = "(" + protobufPath + "|" + oldProtobufPath + ")"
)

var (
	inProtobuf = oneOf(eitherProtobuf + `/.*`)

	// messageCopiers return a message of the same type as their argument.
	messageCopiers = oneOf(eitherProtobuf+`/proto:(Clone|CloneOf|MessageV[12])`, protobufPath+`/protoadapt:.*`)

	// messageSetters are the generated methods that change a message.
	messageSetters = oneOf(`Reset|(Set|Clear)[A-Z].*`)

	// unstableFields are the unexported fields of a message that count as a map. An extension may hold one, and a
	// lazy field is written as it came until something reads it.
	unstableFields = oneOf(`extensionFields|XXX_lazyUnmarshalInfo`)

	// hiddenFields hold the data of a message of the opaque API.
	hiddenFields = oneOf(`xxx_hidden_.*`)

	// oneofNames are those of the interfaces that are generated for oneofs.
	oneofNames = oneOf(`is[A-Z].*_.*`)
)

// marshalers write a message's maps in any order, unless their options say otherwise. The numbers are of parameters,
// with a receiver first, and are none where there is no such parameter.
var marshalers = []struct {
	ids              *regexp.Regexp
	options, message int
}{
	{oneOf(eitherProtobuf+`/proto:Marshal`, protobufPath+`/types/known/anypb:New`, oldProtobufPath+`/ptypes:MarshalAny`), none, 0},
	{oneOf(protobufPath + `/(types/known/anypb:Any.MarshalFrom|encoding/protodelim:MarshalTo)`), none, 1},
	{oneOf(protobufPath+`/proto:MarshalOptions.Marshal`, oldProtobufPath+`/proto:Buffer.(Marshal|EncodeMessage)`), 0, 1},
	{oneOf(protobufPath + `/(proto:MarshalOptions.MarshalAppend|encoding/protodelim:MarshalOptions.MarshalTo)`), 0, 2},
	{oneOf(protobufPath + `/proto:MarshalOptions.MarshalState`), 0, none},
	{oneOf(protobufPath + `/types/known/anypb:MarshalFrom`), 2, 1},
}

const (
	none          = -1
	optionalRange = protobufPath + "/reflect/protorange|Options.Range"
)

// protobufOrder says whether a call encodes or visits a message in no fixed order.
func (w *walk) protobufOrder(c *call, t target) (kind, bool) {
	if t.id == optionalRange {
		return mapOrder, !onlySorted(w.argument(c, t, 0))
	}
	for _, m := range marshalers {
		if m.ids.MatchString(t.id) {
			sorted := m.options != none && onlySorted(w.argument(c, t, m.options))
			return messageEncoder, !sorted && (m.message == none || w.anyHasMap(w.argument(c, t, m.message)))
		}
	}
	return 0, false
}

// isMessage says whether t is a struct that protoc-gen-go generated, or points to one.
func isMessage(t types.Type) bool {
	s, ok := pointee(t).Underlying().(*types.Struct)
	return ok && s.NumFields() > 0 && typeID(s.Field(0).Type()) == protobufPath+"/internal/impl|MessageState"
}

// isAnyMessage says whether t stands for messages whose fields are not known until the program runs.
func isAnyMessage(t types.Type) bool {
	return typeID(t) == protobufPath+"/types/dynamicpb|Message" ||
		types.IsInterface(t) && (hasMethod(t, "ProtoReflect") || hasMethod(t, "ProtoMessage"))
}

// oneofCases gives the types that t may hold, if it is the interface of a oneof. There are none if the package's
// export data may lack some.
func oneofCases(t types.Type) (cases []types.Type, isOneof bool) {
	named, ok := types.Unalias(t).(*types.Named)
	declared, isInterface := t.Underlying().(*types.Interface)
	if !ok || !isInterface || declared.NumMethods() != 1 || declared.Method(0).Name() != named.Obj().Name() ||
		!oneofNames.MatchString(named.Obj().Name()) {
		return nil, false
	}
	if pkg := named.Obj().Pkg(); pkg.Complete() {
		for _, name := range pkg.Scope().Names() {
			if object, ok := pkg.Scope().Lookup(name).(*types.TypeName); ok && types.Implements(types.NewPointer(object.Type()), declared) {
				cases = append(cases, object.Type())
			}
		}
	}
	return cases, true
}

// mayHideMap says whether t is a message or a oneof that may hold a map which its type does not show.
func mayHideMap(t types.Type) bool {
	if s, ok := t.Underlying().(*types.Struct); ok && isMessage(t) {
		return slices.ContainsFunc(slices.Collect(s.Fields()), func(f *types.Var) bool { return unstableFields.MatchString(f.Name()) })
	}
	cases, isOneof := oneofCases(t)
	return isOneof && len(cases) == 0 || isAnyMessage(t)
}

// printsMessage says whether fmt, given a t, comes to the String method of a message.
func printsMessage(t types.Type) bool {
	return contains(t,
		func(owner types.Type, field *types.Var) bool {
			return (field.Exported() || field.Embedded()) && !printsItself(owner)
		},
		func(t types.Type) bool { return isMessage(t) || isAnyMessage(t) })
}

// printsItself says whether fmt calls a method of t, other than one that t has from an embedded message.
func printsItself(t types.Type) bool {
	return slices.ContainsFunc(calledByReflection["fmt"], func(name string) bool {
		object, _, _ := types.LookupFieldOrMethod(t, true, nil, name)
		method, ok := object.(*types.Func)
		return ok && !isMessage(method.Signature().Recv().Type())
	})
}

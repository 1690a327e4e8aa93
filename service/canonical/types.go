package canonical

import (
	"cmp"
	standard "encoding"
	"fmt"
	"log/slog"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/lockstep-rsm/lockstep/service"
)

type (
	binaryCodec interface {
		standard.BinaryMarshaler
		standard.BinaryUnmarshaler
	}
	cborCodec interface {
		cbor.Marshaler
		cbor.Unmarshaler
	}
)

func is[Interface any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[Interface]())
}

func marshals(t reflect.Type) bool { return is[cbor.Marshaler](t) || is[standard.BinaryMarshaler](t) }

// observers come from the Cluster in OnStart. Loading a state that held one would leave it zero.
var observers = []reflect.Type{
	reflect.TypeFor[slog.Logger](), reflect.TypeFor[service.Counter](), reflect.TypeFor[service.Gauge](), reflect.TypeFor[service.Histogram](),
}

// typeTable says of each type that has been checked whether its values can hold a pointer or a map.
type typeTable map[reflect.Type]bool

// typeCheck finds what the library would silently drop or change.
type typeCheck struct {
	hasReferences typeTable
	within        []reflect.Type
}

func checkType(t reflect.Type) (typeTable, error) {
	c := typeCheck{hasReferences: typeTable{}}
	return c.hasReferences, c.check(t, cmp.Or(t.Name(), "state"))
}

func refuse(path, why string) error { return fmt.Errorf("%s cannot be in a snapshot: %s", path, why) }

func (c *typeCheck) check(t reflect.Type, path string) error {
	if _, done := c.hasReferences[t]; done {
		return nil
	}
	if slices.Contains(c.within, t) {
		return refuse(path, "its type contains itself; link by ids instead")
	}
	c.within = append(c.within, t)
	hasReferences, err := c.checkKind(t, path)
	c.within, c.hasReferences[t] = c.within[:len(c.within)-1], hasReferences
	return err
}

func (c *typeCheck) checkKind(t reflect.Type, path string) (hasReferences bool, err error) {
	switch k := t.Kind(); {
	case t == reflect.TypeFor[time.Time](), t == reflect.TypeFor[big.Int]():
		return false, nil
	case slices.Contains(observers, t):
		return false, refuse(path, "a logger or a metric is no part of the state; keep it in the service, beside the state")
	case k == reflect.Struct && t.NumField() > 1 && embedsMarshaler(t):
		return false, refuse(path, "an embedded field would marshal itself in place of the whole; give that field a name")
	case is[orderedMap](t):
		key, value := reflect.New(t).Interface().(orderedMap).types()
		return true, cmp.Or(c.checkKey(key, path), c.check(value, path+"[]"))
	case is[cborCodec](t), is[binaryCodec](t) && !is[cbor.Marshaler](t):
		return false, nil
	case marshals(t):
		return false, refuse(path, "it can marshal itself, but not unmarshal")
	case k == reflect.Struct:
		return c.checkFields(t, path)
	case k == reflect.Map:
		return true, cmp.Or(c.checkKey(t.Key(), path), c.check(t.Elem(), path+"[]"))
	case k == reflect.Slice, k == reflect.Array:
		err := c.check(t.Elem(), path+"[]")
		return c.hasReferences[t.Elem()], err
	case k == reflect.Pointer && t.Elem().Kind() == reflect.Struct && t.Elem() != reflect.TypeFor[time.Time]():
		return true, c.check(t.Elem(), path)
	case k == reflect.Pointer:
		return false, refuse(path, "it points to a time, or to no struct; hold the value itself")
	case isExact(k), k == reflect.Float32, k == reflect.Float64:
		return false, nil
	}
	return false, refuse(path, fmt.Sprintf("a value of type %v would not load as it was", t))
}

func isExact(k reflect.Kind) bool {
	return k == reflect.String || (k >= reflect.Bool && k <= reflect.Uint64)
}

func embedsMarshaler(t reflect.Type) bool {
	for f := range t.Fields() {
		if f.Anonymous && (marshals(f.Type) || (f.Type.Kind() == reflect.Pointer && marshals(f.Type.Elem()))) {
			return true
		}
	}
	return false
}

func leftOut(f reflect.StructField) bool { return f.Tag.Get("cbor") == "-" || f.Name == "_" }

func (c *typeCheck) checkFields(t reflect.Type, path string) (hasReferences bool, err error) {
	var names []string
	for f := range t.Fields() {
		// The library reads a json tag where there is no cbor tag.
		tag := cmp.Or(f.Tag.Get("cbor"), f.Tag.Get("json"))
		name, options, _ := strings.Cut(tag, ",")
		name, path := cmp.Or(name, f.Name), path+"."+f.Name
		switch {
		case leftOut(f):
			continue
		case f.Anonymous:
			return false, refuse(path, "it is embedded, and its fields could be hidden; give it a name")
		case !f.IsExported():
			return false, refuse(path, "it is not exported; export it, or tag it `cbor:\"-\"` to leave it out")
		case tag == "-", strings.Contains(options, "omit"):
			return false, refuse(path, fmt.Sprintf("the tag %q could leave it out; tag it `cbor:%q`", tag, f.Name))
		case slices.Contains(names, name):
			return false, refuse(path, fmt.Sprintf("another field is also saved as %q", name))
		}
		if err := c.check(f.Type, path); err != nil {
			return false, err
		}
		names, hasReferences = append(names, name), hasReferences || c.hasReferences[f.Type]
	}
	return hasReferences, nil
}

func (c *typeCheck) checkKey(t reflect.Type, path string) error {
	if !isKey(t) {
		return refuse(path, fmt.Sprintf("keys of type %v may not compare after a load as they did before; use integers or strings", t))
	}
	return c.check(t, path+"[key]")
}

func isKey(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return isKey(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if leftOut(f) || !isKey(f.Type) {
				return false
			}
		}
		return true
	}
	return isExact(t.Kind())
}

// Package canonical saves a service's state, held in one struct, so that equal states give equal bytes and
// load as they were. It is deterministic CBOR (RFC 8949), by github.com/fxamacker/cbor, with two additions:
// it refuses a state that would not come back whole, and it has an ordered [Map].
//
// A state is made of booleans, numbers, strings, time.Time, big.Int, arrays, slices, maps, Maps, structs with
// exported fields, pointers to structs, and types that marshal and unmarshal themselves, as binary or as CBOR.
// A field with the tag `cbor:"-"` is left out.
//
// Nil and empty stay apart, a string may hold any bytes, and a time keeps its nanoseconds and loads in UTC.
// No two slices may share memory that is written to: that is not checked, and they load apart.
package canonical

import (
	"fmt"
	"io"
	"math"
	"reflect"

	"github.com/fxamacker/cbor/v2"

	"github.com/lockstep-rsm/lockstep/service"
)

// selfDescribed is the tag by which tools know CBOR.
const selfDescribed = 55799

var (
	encoding = must(func() cbor.EncOptions {
		options := cbor.CoreDetEncOptions()
		options.Time = cbor.TimeRFC3339NanoUTC // the default is whole seconds
		return options
	}().EncMode())

	// The library's defaults are meant for untrusted input, and would refuse some of what it has written itself.
	decoding = must(cbor.DecOptions{
		MaxArrayElements:  math.MaxInt32,
		MaxMapPairs:       math.MaxInt32,
		MaxNestedLevels:   math.MaxUint16,
		UTF8:              cbor.UTF8DecodeInvalid,
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
		ExtraReturnErrors: cbor.ExtraDecErrorUnknownField,
	}.DecMode())
)

func must[T any](mode T, err error) T {
	if err != nil {
		panic(err)
	}
	return mode
}

// Write is the body of OnTakeSnapshot. It builds the whole snapshot in memory.
func Write[State any](w io.Writer, state *State) error {
	types, err := checkType(reflect.TypeFor[State]())
	if err != nil {
		return err
	}
	if err := checkSharing(types, reflect.ValueOf(state)); err != nil {
		return err
	}
	data, err := encoding.Marshal(cbor.Tag{Number: selfDescribed, Content: state})
	if err != nil {
		return err
	}
	_, err = w.Write(data)
	return err
}

// Read is for OnStart. It replaces the state with the snapshot's, or leaves it if the snapshot is nil. Either
// way it refuses a type that Write would, so the mistake shows at the first start.
//
// A field that the snapshot lacks is zero. A field that the struct lacks is an error, since its data would be lost.
func Read[State any](snapshot *service.Snapshot, state *State) error {
	if _, err := checkType(reflect.TypeFor[State]()); err != nil || snapshot == nil {
		return err
	}
	// The library's stream decoder would scan all that it holds again after each read.
	data, err := io.ReadAll(snapshot)
	if err != nil {
		return err
	}
	// Decoding into the state itself would keep the entries that a new service's maps begin with.
	var loaded State
	if err := decoding.Unmarshal(data, &loaded); err != nil {
		return fmt.Errorf("the snapshot does not fit %T: %w", loaded, err)
	}
	*state = loaded
	return nil
}

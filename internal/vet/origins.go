package vet

import (
	"go/constant"
	"go/token"
	"go/types"
	"math"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"
)

// A tracer follows a value back, within one declaration, to the nodes that it stems from.
type tracer struct {
	*summarizer
	aspect aspect
	seen   map[visit]bool
	nodes  []string
}

// A visit is deep if what the value contains counts too. Only for memory is it ever not: a new slice of the service's
// pointers is no part of the service, and yet its elements lead there.
type visit struct {
	value ssa.Value
	deep  bool
}

func (s *summarizer) trace(a aspect, values ...ssa.Value) []string {
	t := tracer{summarizer: s, aspect: a}
	for _, v := range values {
		if carries(a, v.Type()) {
			t.value(v, a != memory)
		}
	}
	slices.Sort(t.nodes)
	return slices.Compact(t.nodes)
}

func (s *summarizer) origins(v ssa.Value) (o origins) {
	for a := range aspects {
		o[a] = s.trace(a, v)
	}
	return o
}

func (t *tracer) add(node string) { t.nodes = append(t.nodes, node) }

// part follows a value that is stored in, or taken from, the one being traced.
func (t *tracer) part(v ssa.Value, deep bool) {
	if carries(t.aspect, v.Type()) {
		t.value(v, deep || t.aspect != memory)
	}
}

func (t *tracer) value(v ssa.Value, deep bool) {
	v = t.stores.bound(v)
	if t.seen[visit{v, deep}] {
		return
	}
	if t.seen == nil {
		t.seen = map[visit]bool{}
	}
	t.seen[visit{v, deep}] = true
	if t.aspect == borrowed && t.stores.detached(v) {
		t.contents(v, true)
		return
	}
	if t.aspect == dispatch && isOrderOptions(v.Type()) && t.options(v) {
		return
	}
	if deep {
		t.contents(v, false)
	}
	switch v := v.(type) {
	case *ssa.Parameter:
		t.add(parameterNode(ssaID(v.Parent()), slices.Index(v.Parent().Params, v)))
	case *ssa.Global:
		t.add(variableNode + objectID(v.Pkg.Pkg, v.Name()))
	case *ssa.Function:
		if t.aspect == dispatch {
			t.add(functionNode + ssaID(v))
		}
	case *ssa.MakeClosure:
		t.closure(v)
	case *ssa.MakeInterface:
		if t.aspect == dispatch {
			t.add(t.nodeOfType(v.X.Type(), v.Parent()))
		}
		t.part(v.X, deep)
	case *ssa.ChangeType:
		if _, generic := v.X.Type().(*types.TypeParam); generic && t.aspect == dispatch {
			t.add(t.nodeOfType(v.X.Type(), v.Parent()))
		}
		if t.aspect != product {
			t.value(v.X, deep)
		}
	case *ssa.Convert:
		if t.aspect == text || t.aspect != product && isBasic(v.Type(), types.IsString) == isBasic(v.X.Type(), types.IsString) {
			t.part(v.X, deep)
		}
	case *ssa.Phi:
		for _, edge := range v.Edges {
			t.value(edge, deep)
		}
	case *ssa.ChangeInterface:
		// Protobuf fills a oneof by reflection, so no flow says what it holds.
		if _, isOneof := oneofCases(v.X.Type()); isOneof && t.aspect == dispatch {
			t.add(t.nodeOfType(v.X.Type(), v.Parent()))
		}
		t.value(v.X, deep)
	case *ssa.TypeAssert, *ssa.Slice, *ssa.SliceToArrayPointer, *ssa.IndexAddr, *ssa.Range:
		t.value(*v.(ssa.Instruction).Operands(nil)[0], deep)
	case *ssa.Index, *ssa.Lookup, *ssa.Next:
		if t.aspect != product {
			t.value(*v.(ssa.Instruction).Operands(nil)[0], true)
		}
	case *ssa.FieldAddr:
		if t.aspect == memory {
			t.value(v.X, false)
		} else {
			t.field(v.X, v.Field)
		}
	case *ssa.Field:
		t.field(v.X, v.Field)
	case *ssa.Extract:
		if c, ok := v.Tuple.(*ssa.Call); ok {
			t.result(c, v.Index, deep)
		} else {
			t.value(v.Tuple, deep)
		}
	case *ssa.Call:
		t.result(v, 0, deep)
	case *ssa.UnOp:
		switch v.Op {
		case token.MUL:
			t.load(v, deep)
		case token.SUB:
			t.value(v.X, deep)
		}
	case *ssa.BinOp:
		if t.aspect == product && v.Op == token.MUL && !powerOfTwo(v.X) && !powerOfTwo(v.Y) {
			t.add(productNode)
		} else if t.aspect == text {
			t.part(v.X, deep)
			t.part(v.Y, deep)
		}
	}
}

// powerOfTwo says whether a product with v is exact, so that fusing changes nothing.
func powerOfTwo(v ssa.Value) bool {
	c, ok := v.(*ssa.Const)
	if !ok || c.Value == nil {
		return false
	}
	f, _ := constant.Float64Val(constant.ToFloat(c.Value))
	fraction, _ := math.Frexp(math.Abs(f))
	return fraction == 0.5
}

func (t *tracer) contents(v ssa.Value, onlyFields bool) {
	if t.aspect == product {
		return
	}
	for _, instruction := range t.stores.within[v] {
		switch i := instruction.(type) {
		case *ssa.MapUpdate:
			t.part(i.Key, false)
			t.part(i.Value, false)
		case *ssa.Store:
			// A field has a node of its own. But to keep a struct is to keep the bytes in its fields.
			_, field := i.Addr.(*ssa.FieldAddr)
			if field && (t.aspect == borrowed || t.aspect == text) && !t.stores.undone(i) || !field && !onlyFields {
				t.part(i.Val, false)
			}
		}
	}
}

func (t *tracer) closure(v *ssa.MakeClosure) {
	fn := v.Fn.(*ssa.Function)
	switch {
	case t.aspect == borrowed:
		for _, binding := range v.Bindings {
			t.part(binding, true)
		}
	case t.aspect == dispatch && fn.Parent() == nil:
		t.add(methodNode + boundID(v))
	case t.aspect == dispatch:
		t.add(functionNode + ssaID(fn))
	}
}

func (t *tracer) field(base ssa.Value, index int) {
	if t.aspect == product {
		return
	}
	node, field := fieldOf(base.Type(), index)
	t.add(node)
	// Text that is stored deep within a struct has no flow to the fields on the way.
	if t.aspect == memory || t.aspect == text && is[*types.Struct](field.Type()) {
		t.value(base, true)
	}
}

func (t *tracer) load(v *ssa.UnOp, deep bool) {
	stored := t.stores.at[t.stores.placeOf(v.X)]
	field, isField := v.X.(*ssa.FieldAddr)
	_, local := t.stores.bound(v.X).(*ssa.Alloc)
	overwritten := isField && slices.ContainsFunc(stored, func(s *ssa.Store) bool { return dominates(s, v) })
	switch {
	case t.aspect == product || local && t.aspect == memory || overwritten && t.aspect != dispatch:
		for _, store := range stored {
			t.value(store.Val, deep)
		}
	case isField:
		t.field(field.X, field.Field)
	default:
		t.value(v.X, true)
	}
}

func (t *tracer) result(c *ssa.Call, index int, deep bool) {
	id, args := calleeID(&c.Call), arguments(&c.Call)
	switch {
	case t.aspect == text:
		t.textResult(c, index)
	case t.aspect == memory && lastName(id) == "ProtoReflect" && len(args) == 1:
		t.part(args[0], deep)
	case id == "" || !t.judged(id):
		t.add(resultNode(callNode(c), index))
	case t.aspect == product:
	case id == "|append":
		t.value(args[0], deep)
		if slice, ok := core(c.Type()).(*types.Slice); ok && deep && carries(t.aspect, slice.Elem()) {
			t.value(args[1], true)
		}
	case strings.HasPrefix(id, cborPath) && t.aspect == dispatch:
		if id == cborPath+"|NewEncoder" || strings.HasPrefix(id, cborPath+"|EncOptions.") && t.leavesSortUnset(args[0]) {
			t.add(unsortedNode)
		} else if lastName(id) == "NewEncoder" {
			t.value(args[0], deep)
		}
	case t.aspect == dispatch && messageCopiers.MatchString(id):
		t.part(args[0], deep)
	case t.aspect == dispatch && inProtobuf.MatchString(id):
		if result := c.Call.Signature().Results().At(index).Type(); isAnyMessage(result) {
			t.add(t.nodeOfType(result, c.Parent()))
		}
	case t.aspect == borrowed && localTimes.MatchString(id):
		t.add(resultNode(callNode(c), index))
	case id == "time|Time.Add", id == "|String", id == "|Slice", id == "|SliceData", id == "|StringData", sharers.MatchString(id):
		t.part(args[0], deep)
	case deep && !isBytes(c.Type()) && copiers.MatchString(id):
		t.part(args[0], true)
	}
}

// leavesSortUnset says whether CBOR options are a literal with no Sort.
func (t *tracer) leavesSortUnset(options ssa.Value) bool {
	load, ok := options.(*ssa.UnOp)
	if !ok {
		_, zero := options.(*ssa.Const)
		return zero
	}
	_, local := load.X.(*ssa.Alloc)
	return local && !slices.ContainsFunc(t.stores.within[load.X], func(i ssa.Instruction) bool {
		store, ok := i.(*ssa.Store)
		if !ok {
			return false
		}
		if address, ok := store.Addr.(*ssa.FieldAddr); ok {
			_, field := fieldOf(address.X.Type(), address.Field)
			return field.Name() == "Sort"
		}
		return true
	})
}

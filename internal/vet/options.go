package vet

import (
	"go/constant"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// orderOptions are the types that tell protobuf whether to sort.
var orderOptions = oneOf(protobufPath+`/((proto|encoding/protodelim):MarshalOptions|reflect/protorange:Options)`,
	oldProtobufPath+`/proto:Buffer`)

func isOrderOptions(t types.Type) bool {
	named, ok := types.Unalias(pointee(t)).(*types.Named)
	return ok && orderOptions.MatchString(typeID(named))
}

// onlySorted says whether options are known to sort. Those that nothing has set stem from no node.
func onlySorted(values []string) bool {
	return slices.Contains(values, sortedNode) && !slices.Contains(values, unsortedNode)
}

// setsOrder gives the options that an instruction tells whether to sort, and the node that stands for its answer.
func setsOrder(instruction ssa.Instruction) (options ssa.Value, node string) {
	var flag ssa.Value
	switch i := instruction.(type) {
	case *ssa.Store:
		if address, ok := i.Addr.(*ssa.FieldAddr); ok && isOrderOptions(address.X.Type()) {
			if _, field := fieldOf(address.X.Type(), address.Field); field.Name() == "Deterministic" || field.Name() == "Stable" {
				options, flag = address.X, i.Val
			}
		}
	case *ssa.Call:
		if calleeID(&i.Call) == oldProtobufPath+"/proto|Buffer.SetDeterministic" && len(i.Call.Args) == 2 {
			options, flag = i.Call.Args[0], i.Call.Args[1]
		}
	}
	if c, ok := flag.(*ssa.Const); ok && constant.BoolVal(c.Value) {
		return options, sortedNode
	}
	return options, unsortedNode
}

// options traces protobuf's options where they are made, and says whether v is such a place.
func (t *tracer) options(v ssa.Value) bool {
	switch v := v.(type) {
	case *ssa.Const:
		t.add(unsortedNode)
		return true
	case *ssa.Call:
		if calleeID(&v.Call) != oldProtobufPath+"/proto|NewBuffer" {
			return false
		}
	case *ssa.Alloc:
	default:
		return false
	}
	// Each instruction that refers to v either sets the options, in whole or in part, or uses them.
	sets := slices.DeleteFunc(slices.Concat(t.stores.within[v], *v.Referrers()), func(i ssa.Instruction) bool {
		options, _ := setsOrder(i)
		store, ok := i.(*ssa.Store)
		return options == nil && (!ok || t.stores.root(store.Addr) != v || !isOrderOptions(store.Val.Type()))
	})
	beforeEveryUse := func(set ssa.Instruction) bool {
		return !slices.ContainsFunc(*v.Referrers(), func(use ssa.Instruction) bool {
			_, address := use.(*ssa.FieldAddr)
			return !address && !slices.Contains(sets, use) && !dominates(set, use)
		})
	}
	if !slices.ContainsFunc(sets, beforeEveryUse) {
		t.add(unsortedNode)
	}
	for _, set := range sets {
		if slices.ContainsFunc(sets, func(later ssa.Instruction) bool { return dominates(set, later) && beforeEveryUse(later) }) {
			continue
		}
		if options, node := setsOrder(set); options != nil {
			t.add(node)
		} else {
			t.value(set.(*ssa.Store).Val, true)
		}
	}
	return true
}

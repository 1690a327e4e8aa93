package vet

import (
	"go/token"
	"iter"
	"slices"

	"golang.org/x/tools/go/ssa"
)

func instructions(fn *ssa.Function) iter.Seq[ssa.Instruction] {
	return func(yield func(ssa.Instruction) bool) {
		for _, block := range fn.Blocks {
			for _, instruction := range block.Instrs {
				if !yield(instruction) {
					return
				}
			}
		}
	}
}

// stores indexes what a function and its closures put into memory.
type stores struct {
	bindings map[*ssa.FreeVar]ssa.Value
	at       map[place][]*ssa.Store
	within   map[ssa.Value][]ssa.Instruction // stores and map updates, by the root of their address
}

// A place is a field of base, or with field -1 all that base points to.
type place struct {
	base  ssa.Value
	field int
}

func indexStores(family []*ssa.Function) stores {
	s := stores{map[*ssa.FreeVar]ssa.Value{}, map[place][]*ssa.Store{}, map[ssa.Value][]ssa.Instruction{}}
	for _, fn := range family { // a parent comes before its closures
		for instruction := range instructions(fn) {
			switch i := instruction.(type) {
			case *ssa.MakeClosure:
				for n, free := range i.Fn.(*ssa.Function).FreeVars {
					s.bindings[free] = i.Bindings[n]
				}
			case *ssa.Store:
				s.at[s.placeOf(i.Addr)] = append(s.at[s.placeOf(i.Addr)], i)
				s.within[s.root(i.Addr)] = append(s.within[s.root(i.Addr)], i)
			case *ssa.MapUpdate:
				s.within[s.root(i.Map)] = append(s.within[s.root(i.Map)], i)
			}
		}
	}
	return s
}

// bound gives the variable that v captures, or else v.
func (s stores) bound(v ssa.Value) ssa.Value {
	if free, ok := v.(*ssa.FreeVar); ok && s.bindings[free] != nil {
		return s.bound(s.bindings[free])
	}
	return v
}

func (s stores) placeOf(address ssa.Value) place {
	if field, ok := address.(*ssa.FieldAddr); ok {
		return place{s.bound(field.X), field.Field}
	}
	return place{s.bound(address), -1}
}

// root gives the pointer, slice or map within which an address lies.
func (s stores) root(v ssa.Value) ssa.Value {
	switch v := v.(type) {
	case *ssa.FieldAddr:
		return s.root(v.X)
	case *ssa.IndexAddr:
		return s.root(v.X)
	case *ssa.Slice:
		return s.root(v.X)
	}
	return s.bound(v)
}

func dominates(a, b ssa.Instruction) bool {
	if a.Block() == b.Block() {
		return slices.Index(a.Block().Instrs, a) < slices.Index(a.Block().Instrs, b)
	}
	return a.Parent() == b.Parent() && a.Block().Dominates(b.Block())
}

// undone says whether the function goes on to clear or replace what store wrote.
func (s stores) undone(store *ssa.Store) bool {
	return slices.ContainsFunc(s.at[s.placeOf(store.Addr)], func(later *ssa.Store) bool {
		_, constant := later.Val.(*ssa.Const)
		return dominates(store, later) && (later.Block() == store.Block() || constant && alwaysReaches(store.Block(), later.Block()))
	})
}

// alwaysReaches says whether every way from one block to a return passes the other.
func alwaysReaches(from, to *ssa.BasicBlock) bool {
	seen := map[*ssa.BasicBlock]bool{to: true}
	var escapes func(b *ssa.BasicBlock) bool
	escapes = func(b *ssa.BasicBlock) bool {
		if seen[b] {
			return false
		}
		seen[b] = true
		_, returns := b.Instrs[len(b.Instrs)-1].(*ssa.Return)
		return returns || slices.ContainsFunc(b.Succs, escapes)
	}
	return !escapes(from)
}

// detached says whether a field of v is replaced by a copy of itself, as in v.Key = bytes.Clone(v.Key).
func (s stores) detached(v ssa.Value) bool {
	return slices.ContainsFunc(s.within[v], func(i ssa.Instruction) bool {
		store, ok := i.(*ssa.Store)
		if !ok {
			return false
		}
		c, ok := store.Val.(*ssa.Call)
		if !ok || !isBytes(c.Type()) || len(c.Call.Args) == 0 || lastName(calleeID(&c.Call)) != "Clone" && calleeID(&c.Call) != "|append" {
			return false
		}
		load, ok := c.Call.Args[len(c.Call.Args)-1].(*ssa.UnOp)
		return ok && load.Op == token.MUL && s.placeOf(load.X) == s.placeOf(store.Addr)
	})
}

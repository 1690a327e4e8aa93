package vet

import (
	"go/types"
	"slices"
)

func pointee(t types.Type) types.Type {
	if pointer, ok := t.Underlying().(*types.Pointer); ok {
		return pointer.Elem()
	}
	return t
}

// core is the underlying type. For a type parameter it is that of its constraint's first term.
func core(t types.Type) types.Type {
	if t == nil {
		return types.Typ[types.Invalid]
	}
	if _, ok := types.Unalias(t).(*types.TypeParam); ok {
		if term := firstTerm(t); term != nil {
			return term
		}
	}
	return t.Underlying()
}

func firstTerm(t types.Type) types.Type {
	switch t := t.Underlying().(type) {
	case *types.Union:
		return firstTerm(t.Term(0).Type())
	case *types.Interface:
		for embedded := range t.EmbeddedTypes() {
			if term := firstTerm(embedded); term != nil {
				return term
			}
		}
		return nil
	default:
		return t
	}
}

func is[T types.Type](t types.Type) bool {
	_, ok := core(t).(T)
	return ok
}

func isBasic(t types.Type, info types.BasicInfo) bool {
	basic, ok := core(t).(*types.Basic)
	return ok && basic.Info()&info != 0
}

func isBytes(t types.Type) bool {
	slice, ok := core(t).(*types.Slice)
	return ok && types.Identical(slice.Elem().Underlying(), types.Typ[types.Byte])
}

// carries says whether a value of type t can stem from another in that aspect.
func carries(a aspect, t types.Type) bool {
	if a == product {
		return isBasic(t, types.IsFloat)
	}
	if pkg, _ := splitID(typeID(pointee(t))); pkg == cborPath || a == dispatch && isOrderOptions(t) {
		return true
	}
	return carriesWithin(a, t, 4)
}

func carriesWithin(a aspect, t types.Type, depth int) bool {
	if depth == 0 {
		return true
	}
	switch t := t.Underlying().(type) {
	case *types.Basic:
		return (a == borrowed || a == text) && t.Info()&types.IsString != 0 || t.Kind() == types.UnsafePointer
	case *types.Array:
		return carriesWithin(a, t.Elem(), depth-1)
	case *types.Struct:
		return a != dispatch && slices.ContainsFunc(slices.Collect(t.Fields()), func(f *types.Var) bool {
			return carriesWithin(a, f.Type(), depth-1)
		})
	case interface{ Elem() types.Type }:
		return a != dispatch || carriesWithin(a, t.Elem(), depth-1)
	}
	return true
}

// contains says whether found accepts t or a type that t leads to, by way of the fields that follow accepts.
func contains(t types.Type, follow func(owner types.Type, field *types.Var) bool, found func(types.Type) bool) bool {
	seen := map[types.Type]bool{}
	var visit func(t types.Type) bool
	visit = func(t types.Type) bool {
		if seen[t] {
			return false
		}
		seen[t] = true
		if found(t) {
			return true
		}
		switch u := t.Underlying().(type) {
		case *types.Struct:
			for field := range u.Fields() {
				if follow(t, field) && visit(field.Type()) {
					return true
				}
			}
		case interface{ Elem() types.Type }:
			return visit(u.Elem())
		case *types.Interface:
			cases, _ := oneofCases(t)
			return slices.ContainsFunc(cases, visit)
		}
		return false
	}
	return visit(t)
}

// encodesMap says whether an encoder that works by reflection meets a map in t.
func encodesMap(t types.Type) bool {
	byReflection := func(t types.Type) bool {
		return isMessage(t) || !hasMethod(t, "GobEncode") && !hasMethod(t, "MarshalBinary") && !hasMethod(t, "MarshalCBOR")
	}
	return contains(t,
		func(owner types.Type, field *types.Var) bool {
			return (field.Exported() || field.Embedded() || hiddenFields.MatchString(field.Name())) && byReflection(owner)
		},
		func(t types.Type) bool { return is[*types.Map](t) && byReflection(t) || mayHideMap(t) })
}

func hasMethod(t types.Type, name string) bool {
	object, _, _ := types.LookupFieldOrMethod(t, true, nil, name)
	_, ok := object.(*types.Func)
	return ok
}

// fieldOf gives the node and the declaration of a field of t, which is a struct or points to one.
func fieldOf(t types.Type, index int) (string, *types.Var) {
	if pointer, ok := core(t).(*types.Pointer); ok {
		t = pointer.Elem()
	}
	field := core(t).(*types.Struct).Field(index)
	return fieldNode + typeID(t) + "." + field.Name(), field
}

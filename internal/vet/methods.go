package vet

import (
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"
)

// findServices knows a service by its three required hooks, as the package need not import service itself.
func (s *summarizer) findServices(functions []*ssa.Function) {
	var names []*types.TypeName
	for _, object := range s.info.Defs {
		if name, ok := object.(*types.TypeName); ok && !name.IsAlias() && !types.IsInterface(name.Type()) && !s.inTest(name.Pos()) {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b *types.TypeName) int { return int(a.Pos() - b.Pos()) })
	for _, name := range names {
		t := name.Type()
		start, _, _ := types.LookupFieldOrMethod(t, true, nil, "OnStart")
		if start == nil || !strings.Contains(start.Type().String(), servicePath+".Snapshot") ||
			!hasMethod(t, "OnSessionMessage") || !hasMethod(t, "OnTakeSnapshot") {
			continue
		}
		found := serviceType{Name: typeID(t), Hooks: s.methods(types.NewPointer(t)), Holds: map[string]bool{}}
		maps.DeleteFunc(found.Hooks, func(name, _ string) bool { return !slices.Contains(hooks, name) })
		contains(t, func(types.Type, *types.Var) bool { return true }, func(t types.Type) bool {
			found.Holds[typeID(t)] = true
			return false
		})
		for _, fn := range functions {
			if makes(fn, found.Name) {
				found.Factories = append(found.Factories, ssaID(fn))
			}
		}
		s.out.Services = append(s.out.Services, found)
	}
}

// makes says whether fn allocates the named service and returns a service.
func makes(fn *ssa.Function, service string) bool {
	if results := fn.Signature.Results(); results.Len() == 0 || !hasMethod(results.At(0).Type(), "OnSessionMessage") {
		return false
	}
	for instruction := range instructions(fn) {
		if alloc, ok := instruction.(*ssa.Alloc); ok && typeID(pointee(alloc.Type())) == service {
			return true
		}
	}
	return false
}

// methods finds the function behind each of t's methods. It makes one up for a method of an embedded interface.
func (s *summarizer) methods(t types.Type) map[string]string {
	methods := map[string]string{}
	for selection := range types.NewMethodSet(t).Methods() {
		method := selection.Obj().(*types.Func)
		id := functionID(method)
		if path := selection.Index(); len(path) > 1 && types.IsInterface(method.Signature().Recv().Type()) {
			var node string
			owner := t
			for _, index := range path[:len(path)-1] {
				var field *types.Var
				node, field = fieldOf(owner, index)
				owner = field.Type()
			}
			_, name := splitID(typeID(pointee(t)))
			id = objectID(s.pkg, name+"."+method.Name()+"$0")
			s.forward(id, method, node, pointeePos(t))
		}
		methods[method.Name()] = id
	}
	return methods
}

// forward makes up a function that calls an interface's method on what a node holds.
func (s *summarizer) forward(id string, method *types.Func, receiver string, at token.Pos) {
	c := &call{At: s.site(at), Node: id + "#c", Via: []string{receiver}, Method: method.Name()}
	for i := range method.Signature().Params().Len() + 1 {
		c.Args = append(c.Args, everyAspect(parameterNode(id, i)))
	}
	f := &function{ID: id, Library: s.library, Effects: true, Calls: []*call{c}}
	for i := range method.Signature().Results().Len() {
		f.Returns = append(f.Returns, everyAspect(resultNode(c.Node, i)))
	}
	s.out.Functions[id] = f
}

func pointeePos(t types.Type) token.Pos {
	if named, ok := types.Unalias(pointee(t)).(*types.Named); ok {
		return named.Obj().Pos()
	}
	return token.NoPos
}

// nodeOfType records t, so that a walk can find its methods.
func (s *summarizer) nodeOfType(t types.Type, within *ssa.Function) string {
	if parameter, ok := types.Unalias(t).(*types.TypeParam); ok {
		for within.Parent() != nil {
			within = within.Parent()
		}
		return typeParameterNode(ssaID(within), parameter.Index())
	}
	node := typeNode + t.String()
	if _, ok := s.out.Types[node]; !ok {
		s.out.Types[node] = concreteType{Methods: s.methods(t), HasMap: encodesMap(t), PrintsMessage: printsMessage(t)}
	}
	return node
}

// instantiate gives a generic type's arguments to its methods, which may only ever be called through an interface.
func (r *reader) instantiate(t types.Type, within *ssa.Function) {
	named, ok := types.Unalias(t).(*types.Named)
	if !ok || r.judged(typeID(t)) {
		return
	}
	for i := range named.TypeArgs().Len() {
		from := origins{dispatch: {r.nodeOfType(named.TypeArgs().At(i), within)}}
		for method := range named.Origin().Methods() {
			r.flow(flow{From: from, To: typeParameterNode(functionID(method), i)})
		}
	}
}

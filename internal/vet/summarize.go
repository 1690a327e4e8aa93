package vet

import (
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/go/ssa"
)

// A unit is a package that has been type-checked.
type unit struct {
	fset    *token.FileSet
	files   []*ast.File
	pkg     *types.Package
	info    *types.Info
	library bool
	// summarized says whether a package has a summary, or is judged by known.go.
	summarized func(path string) bool
}

type summarizer struct {
	unit
	out     *summary
	ignored map[line]bool
	sorted  map[token.Pos]bool // calls whose result is sorted, by their opening parenthesis
	stores  stores             // of the declaration at hand, with its closures
}

// summarize leaves out test files, whose fakes and faulty services never run in a cluster.
func summarize(u unit) *summary {
	s := &summarizer{
		unit: u, ignored: map[line]bool{}, sorted: map[token.Pos]bool{},
		out: &summary{Functions: map[string]*function{}, Types: map[string]concreteType{}},
	}
	program := ssa.NewProgram(u.fset, 0)
	for _, imported := range u.pkg.Imports() {
		program.CreatePackage(imported, nil, nil, true)
	}
	pkg := program.CreatePackage(u.pkg, u.files, markRoundings(u.info), false)
	pkg.Build()

	declared := []*ssa.Function{pkg.Func("init")}
	for _, file := range u.files {
		if s.inTest(file.Package) {
			continue
		}
		s.readIgnores(file)
		for _, declaration := range file.Decls {
			if f, ok := declaration.(*ast.FuncDecl); ok {
				if fn := program.FuncValue(u.info.Defs[f.Name].(*types.Func)); fn != nil {
					declared = append(declared, fn)
				}
			}
		}
	}
	var all []*ssa.Function
	for _, fn := range declared {
		family := withClosures(fn)
		all = append(all, family...)
		s.stores = indexStores(family)
		for _, member := range family {
			s.out.Functions[ssaID(member)] = &function{ID: ssaID(member), Library: u.library}
		}
		for _, member := range family {
			s.checkOrder(member)
			s.readFunction(member)
		}
	}
	s.findServices(all)
	return s.out
}

func (s *summarizer) inTest(pos token.Pos) bool {
	return strings.HasSuffix(s.site(pos).File, "_test.go")
}

func (s *summarizer) judged(id string) bool {
	pkg, _ := splitID(id)
	return pkg != s.pkg.Path() && !s.summarized(pkg)
}

// markRoundings gives float64(x) a type of its own where x is a float64 already. SSA would drop that conversion, and it
// is the one that forbids fusing.
func markRoundings(info *types.Info) *types.Info {
	marked := *info
	marked.Types = maps.Clone(info.Types)
	for e, value := range info.Types {
		c, ok := e.(*ast.CallExpr)
		if ok && value.Value == nil && info.Types[c.Fun].IsType() && isBasic(value.Type, types.IsFloat) &&
			types.Identical(value.Type, info.TypeOf(c.Args[0])) {
			value.Type = types.NewNamed(types.NewTypeName(token.NoPos, nil, "rounded", nil), core(value.Type), nil)
			marked.Types[e] = value
		}
	}
	return &marked
}

func withClosures(fn *ssa.Function) []*ssa.Function {
	family := []*ssa.Function{fn}
	for _, closure := range fn.AnonFuncs {
		family = append(family, withClosures(closure)...)
	}
	return family
}

// ssaID names the declared function that fn is, or instantiates, or wraps.
func ssaID(fn *ssa.Function) string {
	if parent := fn.Parent(); parent != nil {
		return ssaID(parent) + "$" + strconv.Itoa(slices.Index(parent.AnonFuncs, fn)+1)
	}
	if object, ok := fn.Object().(*types.Func); ok && !strings.HasPrefix(fn.Name(), "init#") {
		return functionID(object)
	}
	if fn.Pkg == nil {
		return objectID(nil, fn.Name())
	}
	return objectID(fn.Pkg.Pkg, fn.Name())
}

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
			forward := &call{At: s.site(pointeePos(t)), Node: id + "#c", Via: []string{node}, Method: method.Name()}
			for i := range method.Signature().Params().Len() + 1 {
				forward.Args = append(forward.Args, everyAspect(parameterNode(id, i)))
			}
			made := &function{ID: id, Library: s.library, Effects: true, Calls: []*call{forward}}
			for i := range method.Signature().Results().Len() {
				made.Returns = append(made.Returns, everyAspect(resultNode(forward.Node, i)))
			}
			s.out.Functions[id] = made
		}
		methods[method.Name()] = id
	}
	return methods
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
		s.out.Types[node] = concreteType{Methods: s.methods(t), HasMap: encodesMap(t)}
	}
	return node
}

func parameterNode(function string, i int) string     { return function + "#p" + strconv.Itoa(i) }
func typeParameterNode(function string, i int) string { return function + "#t" + strconv.Itoa(i) }
func resultNode(call string, i int) string            { return call + "=" + strconv.Itoa(i) }

func everyAspect(node string) (o origins) {
	for a := range o {
		o[a] = []string{node}
	}
	return o
}

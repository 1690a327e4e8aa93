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
	sorted  map[token.Pos]bool // calls and method values whose order is sorted, or is checked as a loop's
	stores  stores             // of the declaration at hand, with its closures
}

// summarize leaves out test files, whose fakes and faulty services never run in a cluster.
func summarize(u unit) *summary {
	s := &summarizer{
		unit: u, ignored: map[line]bool{}, sorted: map[token.Pos]bool{},
		out: &summary{Functions: map[string]*function{}, Types: map[string]concreteType{}, Initializers: map[string]hazard{}},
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
			if d, ok := declaration.(*ast.GenDecl); ok && d.Tok == token.VAR && !u.library {
				s.readInitializers(d)
			} else if f, ok := declaration.(*ast.FuncDecl); ok {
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

func (s *summarizer) readInitializers(declaration *ast.GenDecl) {
	for _, spec := range declaration.Specs {
		spec := spec.(*ast.ValueSpec)
		for i, name := range spec.Names {
			if len(spec.Values) == 0 || s.site(name.Pos()).Ignored {
				continue
			}
			ast.Inspect(spec.Values[min(i, len(spec.Values)-1)], func(n ast.Node) bool {
				if c, ok := n.(*ast.CallExpr); ok {
					id := s.callee(c)
					if pkg, _ := splitID(id); pkg == "log" || pkg == "log/slog" {
						return false
					}
					if k, bad := judge(id); bad && s.judged(id) {
						s.out.Initializers[objectID(s.pkg, name.Name)] = hazard{Kind: k, What: display(id)}
					}
				}
				_, runsLater := n.(*ast.FuncLit)
				return !runsLater
			})
		}
	}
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

func parameterNode(function string, i int) string     { return function + "#p" + strconv.Itoa(i) }
func typeParameterNode(function string, i int) string { return function + "#t" + strconv.Itoa(i) }
func boundReceiverNode(method string) string          { return method + "#r" }
func resultNode(call string, i int) string            { return call + "=" + strconv.Itoa(i) }

func everyAspect(node string) (o origins) {
	for a := range o {
		o[a] = []string{node}
	}
	return o
}

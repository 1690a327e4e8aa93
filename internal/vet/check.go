package vet

import (
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

// A Report says which services were checked, and what was found.
type Report struct {
	Services []string
	Findings []Finding
}

// Check examines the services in the packages that patterns name, and in those of the same module that they import.
// It runs the go command in dir. It is an error if the packages are missing or do not compile, or hold no service.
func Check(ctx context.Context, dir string, patterns ...string) (Report, error) {
	named, err := packages.Load(&packages.Config{
		Context: ctx, Dir: dir,
		Mode: packages.NeedName | packages.NeedCompiledGoFiles | packages.NeedImports | packages.NeedDeps |
			packages.NeedExportFile | packages.NeedModule,
	}, patterns...)
	if err != nil {
		return Report{}, fmt.Errorf("listing the packages: %w", err)
	}
	l := loader{packages: map[string]*packages.Package{}, named: named}
	var own, faults []string
	for p := range packages.Postorder(named) {
		l.packages[p.PkgPath] = p
		for _, fault := range p.Errors {
			faults = append(faults, strings.TrimPrefix(fault.Error(), "-: "))
		}
		if l.summarized(p.PkgPath) && !l.library(p) {
			own = append(own, p.PkgPath)
		}
	}
	if len(faults) > 0 {
		return Report{}, errors.New("nothing was checked, because the packages do not compile:\n" + strings.Join(faults, "\n"))
	}
	slices.Sort(own)
	report, err := checkProgram(own, func(path string) (*summary, error) {
		if err := ctx.Err(); err != nil || !l.summarized(path) {
			return nil, err
		}
		return l.summarize(l.packages[path])
	})
	if err != nil {
		return Report{}, err
	}
	if len(report.Services) == 0 {
		return Report{}, fmt.Errorf("nothing was checked, because no type in %s implements service.ClusteredService (test files do not count)",
			strings.Join(patterns, " "))
	}
	report.Findings = distinct(append(report.Findings, l.badIgnores...))
	return report, nil
}

// A loader type-checks one package at a time, against the compiler's export data.
type loader struct {
	packages   map[string]*packages.Package
	named      []*packages.Package
	badIgnores []Finding
}

func (l *loader) summarized(path string) bool {
	p := l.packages[path]
	return p != nil && (p.Module != nil || path == "command-line-arguments") &&
		(hasSummary(path) || strings.HasPrefix(path, modulePath+"/internal/") && slices.Contains(l.named, p))
}

func (l *loader) library(p *packages.Package) bool {
	return p.PkgPath == canonicalPath || p.Module != nil && p.Module.Version != "" && !slices.Contains(l.named, p)
}

func (l *loader) summarize(p *packages.Package) (*summary, error) {
	u := unit{fset: token.NewFileSet(), library: l.library(p), summarized: l.summarized, info: &types.Info{
		Types: map[ast.Expr]types.TypeAndValue{}, Defs: map[*ast.Ident]types.Object{}, Uses: map[*ast.Ident]types.Object{},
		Implicits: map[ast.Node]types.Object{}, Instances: map[*ast.Ident]types.Instance{}, Scopes: map[ast.Node]*types.Scope{},
		Selections: map[*ast.SelectorExpr]*types.Selection{}, FileVersions: map[*ast.File]string{},
	}}
	for _, name := range p.CompiledGoFiles {
		file, err := parser.ParseFile(u.fset, name, nil, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		u.files = append(u.files, file)
	}
	config := types.Config{Importer: importer.ForCompiler(u.fset, "gc", func(path string) (io.ReadCloser, error) {
		if l.packages[path] == nil {
			return nil, fmt.Errorf("the go command did not list %s", path)
		}
		return os.Open(l.packages[path].ExportFile)
	})}
	var err error
	if u.pkg, err = config.Check(p.PkgPath, u.fset, u.files, u.info); err != nil {
		return nil, fmt.Errorf("%w (if your Go is newer than the one that built lockstep, build lockstep again)", err)
	}
	s := summarize(u)
	if !u.library {
		for _, at := range s.BadIgnores {
			l.badIgnores = append(l.badIgnores, newFinding(badIgnore, "this comment", at, nil))
		}
	}
	return s, nil
}

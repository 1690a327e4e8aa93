package lockstep_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// publicPackages are those that users import.
var publicPackages = []string{
	".", "cluster", "cluster/auth", "cluster/client", "cluster/clustertest", "cluster/locator",
	"service", "service/canonical", "service/servicetest",
}

// agentTypes are exported only so that Lockstep's other packages can run a service. They may name internal types.
var agentTypes = []string{"service.AgentConfig", "service.ClusteredServiceAgent", "service.LogReader", "service.StreamStore"}

// Users cannot import the other packages, and "go doc" shows nothing of a type that is defined there.
func TestPublicTypesAreRealAndDocumented(t *testing.T) {
	for _, dir := range publicPackages {
		names, err := filepath.Glob(filepath.Join(dir, "*.go"))
		require.NoError(t, err)
		require.NotEmpty(t, names, dir)
		for _, name := range names {
			if !strings.HasSuffix(name, "_test.go") {
				assert.Empty(t, faultsOf(t, name, nil), name)
			}
		}
	}
}

func TestEachKindOfFaultIsFound(t *testing.T) {
	const source = `package sample
import "github.com/lockstep-rsm/lockstep/internal/ids"
type Alias = ids.Replica
const Most = ids.MaxMember
type Range struct {
	// From and To are included.
	From int
	To   int
	Step int
	Of   ids.Replica // whose it is
	own  ids.Replica
}
func (Range) Next() ids.Replica { return ids.Joiner(1, 1, false) }
func unexported(ids.Replica) {}`
	assert.Equal(t, []string{
		"Alias shows ids.Replica", "Most shows ids.MaxMember", "Range.Step has no comment", "Range shows ids.Replica", "Next shows ids.Replica",
	}, faultsOf(t, "sample.go", source))
}

func faultsOf(t *testing.T, name string, source any) []string {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ParseComments|parser.SkipObjectResolution)
	require.NoError(t, err)
	c := checker{pkg: file.Name.Name, private: map[string]bool{}}
	for _, spec := range file.Imports {
		imported := strings.Trim(spec.Path.Value, `"`)
		dir, ours := strings.CutPrefix(imported, "github.com/lockstep-rsm/lockstep/")
		local := path.Base(imported)
		if spec.Name != nil {
			local = spec.Name.Name
		}
		c.private[local] = ours && !slices.Contains(publicPackages, dir)
	}
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			if decl.Name.IsExported() && (decl.Recv == nil || c.isForUsers(typeName(decl.Recv.List[0].Type))) {
				c.inspect(decl.Name.Name, decl.Type)
			}
		case *ast.GenDecl:
			c.declaration(decl)
		}
	}
	return c.faults
}

// checker collects the faults of one file.
type checker struct {
	pkg string
	// private is set for the imports that users cannot have.
	private map[string]bool
	faults  []string
}

func (c *checker) isForUsers(name string) bool {
	return ast.IsExported(name) && !slices.Contains(agentTypes, c.pkg+"."+name)
}

func (c *checker) declaration(decl *ast.GenDecl) {
	for _, spec := range decl.Specs {
		switch spec := spec.(type) {
		case *ast.TypeSpec:
			if c.isForUsers(spec.Name.Name) {
				c.inspect(spec.Name.Name, spec.Type)
			}
		case *ast.ValueSpec:
			// A constant takes the type of its value. The variables are errors, whose type is not in question.
			if name := spec.Names[0]; name.IsExported() && decl.Tok == token.CONST {
				c.inspect(name.Name, spec)
			}
		}
	}
}

func (c *checker) inspect(owner string, node ast.Node) {
	ast.Inspect(node, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.StructType:
			c.fields(owner, node.Fields.List)
			return false
		case *ast.SelectorExpr:
			if pkg, ok := node.X.(*ast.Ident); ok && c.private[pkg.Name] {
				c.faults = append(c.faults, fmt.Sprintf("%s shows %s.%s", owner, pkg.Name, node.Sel.Name))
			}
		}
		return true
	})
}

// fields accepts a field with a comment of its own, and one that the nearest comment above it names.
func (c *checker) fields(owner string, fields []*ast.Field) {
	var above string
	for _, field := range fields {
		if field.Doc != nil {
			above = field.Doc.Text()
		}
		names := field.Names
		if names == nil {
			names = []*ast.Ident{ast.NewIdent(typeName(field.Type))}
		}
		for _, name := range names {
			if !name.IsExported() {
				continue
			}
			if field.Doc == nil && field.Comment == nil && !regexp.MustCompile(`\b`+name.Name+`\b`).MatchString(above) {
				c.faults = append(c.faults, fmt.Sprintf("%s.%s has no comment", owner, name.Name))
			}
			c.inspect(owner, field.Type)
		}
	}
}

// typeName is the bare name in a receiver's type, or an embedded field's.
func typeName(expr ast.Expr) string {
	switch expr := expr.(type) {
	case *ast.StarExpr:
		return typeName(expr.X)
	case *ast.IndexExpr:
		return typeName(expr.X)
	case *ast.IndexListExpr:
		return typeName(expr.X)
	case *ast.SelectorExpr:
		return expr.Sel.Name
	}
	return fmt.Sprint(expr)
}

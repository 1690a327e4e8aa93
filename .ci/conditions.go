//go:build ignore

// Conditions lists each assignment in the header of an if or a switch, where a reader easily misses it, and fails if
// there is one. Declarations are allowed, and so is the idiom `if x, err = f(); err != nil`.
//
//	go run .ci/conditions.go -- FILE...
package main

import (
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"os"
	"strings"
)

func main() {
	flag.Parse()
	files, found := token.NewFileSet(), 0
	for _, path := range flag.Args() {
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			log.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if hidesAssignment(node) {
				fmt.Printf("%s: put the assignment on a line of its own\n", files.Position(node.Pos()))
				found++
			}
		}
	}
	if found > 0 {
		os.Exit(1)
	}
}

func hidesAssignment(node ast.Node) bool {
	switch n := node.(type) {
	case *ast.IfStmt:
		return assigns(n.Init) && !checksError(n)
	case *ast.SwitchStmt:
		return assigns(n.Init)
	case *ast.TypeSwitchStmt:
		return assigns(n.Init)
	}
	return false
}

func assigns(statement ast.Stmt) bool {
	switch s := statement.(type) {
	case *ast.AssignStmt:
		return s.Tok != token.DEFINE
	case *ast.IncDecStmt:
		return true
	}
	return false
}

// checksError reports whether the last variable assigned is an error, and the condition is only that it is not nil.
func checksError(n *ast.IfStmt) bool {
	assignment, ok := n.Init.(*ast.AssignStmt)
	if !ok {
		return false
	}
	last := types.ExprString(assignment.Lhs[len(assignment.Lhs)-1])
	return strings.HasSuffix(strings.ToLower(last), "err") && types.ExprString(n.Cond) == last+" != nil"
}

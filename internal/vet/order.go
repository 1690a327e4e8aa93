package vet

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/go/ssa"
	"golang.org/x/tools/go/types/typeutil"
)

// An orderChecker looks for the order of maps in one function. It reads syntax, in which idioms are easier to know.
type orderChecker struct {
	*summarizer
	f     *function
	stack []ast.Node // the ancestors of the node at hand
	// handovers are the calls that were passed the sequence whose fate was last sought.
	handovers []handover
}

func (s *summarizer) checkOrder(fn *ssa.Function) {
	var body *ast.BlockStmt
	switch syntax := fn.Syntax().(type) {
	case *ast.FuncDecl:
		body = syntax.Body
	case *ast.FuncLit:
		body = syntax.Body
	}
	if body == nil {
		return
	}
	ast.PreorderStack(body, nil, func(n ast.Node, stack []ast.Node) bool {
		o := orderChecker{summarizer: s, f: s.out.Functions[ssaID(fn)], stack: stack}
		switch n := n.(type) {
		case *ast.FuncLit:
			return false
		case *ast.RangeStmt:
			if is[*types.Map](s.info.TypeOf(n.X)) || unordered.MatchString(s.callee(n.X)) {
				o.checkLoop(newLoop(s, n), "this range over a map", fn)
			} else if method, ok := n.X.(*ast.SelectorExpr); ok {
				if f, ok := s.info.Uses[method.Sel].(*types.Func); ok && rangers.MatchString(functionID(f)) {
					o.sorted[method.Sel.Pos()] = true
					o.checkLoop(newLoop(s, n), display(functionID(f)), fn)
				}
			}
		case *ast.CallExpr:
			o.checkCall(n)
			o.checkCallback(n, fn)
			o.noteSort(n, fn, body)
		}
		return true
	})
}

// callee is the ID of the function or builtin that e calls, if it is a call of one.
func (s *summarizer) callee(e ast.Expr) string {
	if c, ok := ast.Unparen(e).(*ast.CallExpr); ok {
		switch callee := typeutil.Callee(s.info, c).(type) {
		case *types.Func:
			return functionID(callee)
		case *types.Builtin:
			return objectID(nil, callee.Name())
		}
	}
	return ""
}

// A fate is what becomes of a sequence that is in no fixed order.
type fate int

const (
	shown fate = iota
	sortedFirst
	returnedOnly
)

func (o *orderChecker) checkCall(c *ast.CallExpr) {
	id := o.callee(c)
	if loop, ok := o.stack[len(o.stack)-1].(*ast.RangeStmt); ok && loop.X == c && unordered.MatchString(id) {
		return
	}
	fate := o.fateOf(c, o.stack)
	o.sorted[c.Lparen] = fate == sortedFirst
	if fate != sortedFirst && unordered.MatchString(id) {
		o.f.Hazards = append(o.f.Hazards, hazard{
			Kind: mapOrder, What: display(id), At: o.site(c.Pos()), Returned: fate == returnedOnly, UnlessSorted: o.handovers,
		})
	}
}

func (o *orderChecker) fateOf(e ast.Expr, stack []ast.Node) fate {
	switch parent := stack[len(stack)-1].(type) {
	case *ast.ReturnStmt:
		return returnedOnly
	case *ast.CallExpr:
		if id := o.callee(parent); id == "|len" || orderFree.MatchString(id) {
			return sortedFirst
		} else if collectors.MatchString(id) || o.info.Types[parent.Fun].IsType() {
			return o.fateOf(parent, stack[:len(stack)-1])
		}
	case *ast.AssignStmt:
		if i := slices.Index(parent.Rhs, e); i >= 0 {
			return o.fateAfter(parent.Lhs[i], stack)
		}
	}
	return shown
}

// fateAfter looks at the first use of a variable after the statement on top of the stack.
func (o *orderChecker) fateAfter(variable ast.Expr, stack []ast.Node) fate {
	name := types.ExprString(variable)
	for i := len(stack) - 1; i > 0; i-- {
		var list []ast.Stmt
		switch parent := stack[i-1].(type) {
		case *ast.BlockStmt:
			list = parent.List
		case *ast.CaseClause:
			list = parent.Body
		}
		for _, next := range list {
			if _, isCase := next.(*ast.CaseClause); isCase || next.Pos() < stack[i].End() {
				continue
			}
			if fate, decided := o.fateIn(next, name); decided {
				return fate
			}
		}
	}
	return shown
}

// fateIn is undecided for a statement that only adds to the variable or filters it.
func (o *orderChecker) fateIn(s ast.Stmt, name string) (f fate, decided bool) {
	f = sortedFirst
	ast.Inspect(s, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.AssignStmt:
			if len(n.Lhs) == 1 && types.ExprString(n.Lhs[0]) == name && growsOrFilters.MatchString(o.callee(n.Rhs[0])) {
				return false
			}
		case *ast.ReturnStmt:
			if !decided && slices.ContainsFunc(n.Results, func(e ast.Expr) bool { return types.ExprString(e) == name }) {
				f, decided = shown, true
				if token.IsIdentifier(name) && n == s {
					f = returnedOnly
				}
			}
		case *ast.CallExpr:
			id := o.callee(n)
			if id == "|len" {
				return false
			}
			if !decided && id != "" && !o.judged(id) {
				o.noteHandover(n, id, name)
			}
			if statement, ok := s.(*ast.ExprStmt); !decided && len(n.Args) > 0 && o.mentions(n.Args[0], name) {
				decided = ok && statement.X == n && sorters.MatchString(id) || orderFree.MatchString(id)
			}
		}
		if e, ok := n.(ast.Expr); ok && !decided && types.ExprString(e) == name {
			f, decided = shown, true
		}
		return !decided
	})
	return f, decided
}

func (o *orderChecker) noteHandover(c *ast.CallExpr, id, name string) {
	args := c.Args
	if method, ok := c.Fun.(*ast.SelectorExpr); ok && o.info.Selections[method] != nil {
		args = append([]ast.Expr{method.X}, args...)
	}
	for i, arg := range args {
		if part, ok := partOf(name, strings.TrimPrefix(types.ExprString(arg), "&"), i); ok {
			o.handovers = append(o.handovers, handover{id, part})
		}
	}
}

// noteSort records that c sorts a part of a parameter, if that is its first use.
func (o *orderChecker) noteSort(c *ast.CallExpr, fn *ssa.Function, body *ast.BlockStmt) {
	if id := o.callee(c); len(c.Args) == 0 || !sorters.MatchString(id) && !orderFree.MatchString(id) {
		return
	}
	for i, parameter := range fn.Params {
		part, ok := partOf(types.ExprString(c.Args[0]), parameter.Name(), i)
		if ok && o.fateAfter(c.Args[0], []ast.Node{body, &ast.EmptyStmt{Semicolon: body.Lbrace, Implicit: true}}) == sortedFirst {
			o.f.Sorts = append(o.f.Sorts, part)
		}
	}
}

func partOf(name, parameter string, index int) (string, bool) {
	rest, ok := strings.CutPrefix(name, parameter)
	return strconv.Itoa(index) + rest, ok && (rest == "" || rest[0] == '.')
}

// appendsTo gives the elements if e is append(name, elements...).
func (s *summarizer) appendsTo(e ast.Expr, name string) []ast.Expr {
	if c, ok := e.(*ast.CallExpr); ok && s.callee(c) == "|append" && types.ExprString(c.Args[0]) == name {
		return c.Args[1:]
	}
	return nil
}

// mentions says whether n uses the expression that prints as name.
func (s *summarizer) mentions(n ast.Node, name string) (found bool) {
	ast.Inspect(n, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.Ident, *ast.StarExpr, *ast.IndexExpr:
			found = found || types.ExprString(n.(ast.Expr)) == name
		case *ast.SelectorExpr:
			found = found || types.ExprString(n) == name || s.mentions(n.X, name)
			return false
		}
		return !found
	})
	return found
}

// checkCallback takes a function literal that is given to one of the rangers as the body of a loop.
func (o *orderChecker) checkCallback(c *ast.CallExpr, fn *ssa.Function) {
	id := o.callee(c)
	if !rangers.MatchString(id) {
		return
	}
	if literal, ok := c.Args[len(c.Args)-1].(*ast.FuncLit); ok {
		o.sorted[c.Lparen] = true
		o.checkLoop(newCallbackLoop(o.summarizer, c, literal), display(id), fn)
	}
}

func (o *orderChecker) checkLoop(l *loop, what string, fn *ssa.Function) {
	r := l.r
	add := func(h hazard) {
		h.Kind, h.What, h.At = mapOrder, what, o.site(r.For)
		o.f.Hazards = append(o.f.Hazards, h)
	}
	if !l.commutes() {
		add(hazard{Returned: onlyYields(r, fn)})
		return
	}
	if len(l.callees) > 0 {
		add(hazard{UnlessPure: l.callees})
	}
	for _, collected := range l.collected {
		o.handovers = nil
		if fate := o.fateAfter(collected, append(slices.Clip(o.stack), r)); fate != sortedFirst {
			add(hazard{Returned: fate == returnedOnly, UnlessSorted: o.handovers})
		}
	}
}

// onlyYields says whether fn is an iterator, and the loop's body is "if !yield(...) { return }".
func onlyYields(r *ast.RangeStmt, fn *ssa.Function) bool {
	if len(r.Body.List) != 1 || fn.Signature.Params().Len() != 1 {
		return false
	}
	if test, ok := r.Body.List[0].(*ast.IfStmt); ok {
		if not, ok := test.Cond.(*ast.UnaryExpr); ok && not.Op == token.NOT {
			c, ok := not.X.(*ast.CallExpr)
			return ok && types.ExprString(c.Fun) == fn.Signature.Params().At(0).Name()
		}
	}
	return false
}

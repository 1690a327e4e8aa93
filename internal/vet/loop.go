package vet

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

// A loop decides whether the turns of a range over a map commute. They do if all that outlives a turn is its own entry,
// or is changed in one commutative way and not read.
type loop struct {
	*summarizer
	r         *ast.RangeStmt
	key       string            // the key's variable, if it has one
	changed   map[string]string // how each variable is changed
	read      []ast.Node
	collected []ast.Expr // slices that get an element each turn, and so must be sorted
	callees   []string   // which must be pure
	exits     []string   // the statements that end the loop early
	depth     int        // of the inner statements that a break would end
	callback  bool       // the body is that of a function, which returns whether to go on
}

const (
	byConstant = "set to "
	byEntry    = "entry"
)

func newLoop(s *summarizer, r *ast.RangeStmt) *loop {
	l := &loop{summarizer: s, r: r, changed: map[string]string{}}
	if id := s.callee(r.X); r.Key != nil && id != "maps|Values" {
		l.key = types.ExprString(r.Key)
	}
	return l
}

// newCallbackLoop makes up the range statement that a call amounts to, which passes each key and value to a literal.
func newCallbackLoop(s *summarizer, c *ast.CallExpr, literal *ast.FuncLit) *loop {
	r := &ast.RangeStmt{For: c.Pos(), X: c.Fun, Body: literal.Body}
	if names := literal.Type.Params.List[0].Names; len(names) > 0 {
		r.Key = names[0]
	}
	l := newLoop(s, r)
	l.callback = true
	return l
}

func (l *loop) commutes() bool {
	if l.r.Tok == token.ASSIGN || !l.statement(l.r.Body) || len(slices.Compact(l.exits)) > 1 {
		return false
	}
	for name, how := range l.changed {
		// An early end leaves some entries out, which only a flag does not notice.
		if len(l.exits) > 0 && (len(l.changed) > 1 || !strings.HasPrefix(how, byConstant) || l.exits[0] != "break") {
			return false
		}
		if slices.ContainsFunc(l.read, func(n ast.Node) bool { return l.readsOthers(n, name, how) }) {
			return false
		}
	}
	return !slices.ContainsFunc(l.read, l.callsUnknown)
}

// readsOthers says whether n may see what other turns did to name.
func (l *loop) readsOthers(n ast.Node, name, how string) (found bool) {
	ast.Inspect(n, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.IndexExpr:
			if how == byEntry && types.ExprString(n.X) == name && l.isKey(n.Index) {
				return false
			}
			found = found || types.ExprString(n) == name
		case *ast.Ident, *ast.StarExpr:
			found = found || types.ExprString(n.(ast.Expr)) == name
		case *ast.SelectorExpr:
			found = found || types.ExprString(n) == name || l.readsOthers(n.X, name, how)
			return false
		}
		return !found
	})
	return found
}

// callsUnknown notes the static callees in n, and says whether there is any other call.
func (l *loop) callsUnknown(n ast.Node) (found bool) {
	ast.Inspect(n, func(n ast.Node) bool {
		if c, ok := n.(*ast.CallExpr); ok && !l.info.Types[c.Fun].IsType() {
			switch id := l.callee(c); {
			case id == "" || id == "|panic" || mutators.MatchString(id) && !l.rearrangesOwn(id, c):
				found = true
			case id[0] != '|' && !mutators.MatchString(id):
				l.callees = append(l.callees, id)
			}
		}
		return !found
	})
	return found
}

// rearrangesOwn says whether c sorts or filters a slice that belongs to this turn.
func (l *loop) rearrangesOwn(id string, c *ast.CallExpr) bool {
	if pkg, _ := splitID(id); pkg != "slices" && pkg != "sort" {
		return false
	}
	entry, ok := c.Args[0].(*ast.IndexExpr)
	return ok && l.isKey(entry.Index) || l.isLocal(rootOf(c.Args[0]))
}

// rootOf gives the variable at the start of a chain of selectors and indexes.
func rootOf(e ast.Expr) ast.Expr {
	switch e := ast.Unparen(e).(type) {
	case *ast.SelectorExpr:
		return rootOf(e.X)
	case *ast.IndexExpr:
		return rootOf(e.X)
	case *ast.StarExpr:
		return rootOf(e.X)
	}
	return e
}

func (l *loop) isLocal(e ast.Expr) bool {
	name, ok := e.(*ast.Ident)
	if !ok {
		return false
	}
	object := l.info.ObjectOf(name)
	return name.Name == "_" || object != nil && l.r.Pos() <= object.Pos() && object.Pos() < l.r.End()
}

// isOwn says whether e belongs to this turn: it is a variable of the turn, or within the entry's value or a local struct.
func (l *loop) isOwn(e ast.Expr) bool {
	root := rootOf(e)
	if !l.isLocal(root) {
		return false
	}
	t := l.info.TypeOf(root)
	return root == e || is[*types.Struct](t) || is[*types.Array](t) || l.r.Value != nil && types.ExprString(root) == types.ExprString(l.r.Value)
}

// isKey says whether e differs in each turn.
func (l *loop) isKey(e ast.Expr) bool {
	if c, ok := e.(*ast.CallExpr); ok && l.info.Types[c.Fun].IsType() {
		return l.isKey(c.Args[0])
	} else if ok && keyReaders.MatchString(l.callee(c)) {
		method, ok := c.Fun.(*ast.SelectorExpr)
		return ok && l.isKey(method.X)
	}
	return l.key != "" && types.ExprString(e) == l.key
}

// change records how e is changed, and says whether that is the only way so far.
func (l *loop) change(e ast.Expr, how string) bool {
	if index, ok := e.(*ast.IndexExpr); ok {
		if l.isKey(index.Index) {
			how = byEntry
		} else if types.ExprString(index.X) == types.ExprString(l.r.X) {
			return false // the loop may or may not meet that entry later
		}
		l.read, e = append(l.read, index.Index), index.X
	}
	name := types.ExprString(e)
	if l.changed[name] == "" {
		l.changed[name] = how
	}
	return l.changed[name] == how
}

func (l *loop) reads(nodes ...ast.Expr) bool {
	for _, n := range nodes {
		if n != nil {
			l.read = append(l.read, n)
		}
	}
	return true
}

func (l *loop) statements(list ...ast.Stmt) bool {
	for i := 0; i < len(list); i++ {
		if i+1 < len(list) && l.fillsNext(list[i], list[i+1]) {
			i++
		} else if list[i] != nil && !l.statement(list[i]) {
			return false
		}
	}
	return true
}

func (l *loop) nested(list ...ast.Stmt) bool {
	l.depth++
	defer func() { l.depth-- }()
	return l.statements(list...)
}

func (l *loop) statement(s ast.Stmt) bool {
	switch s := s.(type) {
	case *ast.BlockStmt:
		return l.statements(s.List...)
	case *ast.DeclStmt:
		l.read = append(l.read, s)
		return true
	case *ast.IfStmt:
		return l.statements(s.Init) && (l.keepsExtreme(s) || l.reads(s.Cond) && l.statements(s.Body, s.Else))
	case *ast.SwitchStmt:
		return l.reads(s.Tag) && l.nested(s.Init, s.Body)
	case *ast.CaseClause:
		return l.reads(s.List...) && l.statements(s.Body...)
	case *ast.ForStmt:
		return l.reads(s.Cond) && l.nested(s.Init, s.Post, s.Body)
	case *ast.RangeStmt:
		return s.Tok != token.ASSIGN && l.reads(s.X) && l.nested(s.Body)
	case *ast.IncDecStmt:
		return l.isOwn(s.X) || isBasic(l.info.TypeOf(s.X), types.IsInteger) && l.change(s.X, "+")
	case *ast.AssignStmt:
		return l.assignment(s)
	case *ast.ExprStmt:
		if l.callee(s.X) == "|delete" {
			args := ast.Unparen(s.X).(*ast.CallExpr).Args
			return l.isOwn(args[0]) || l.change(&ast.IndexExpr{X: args[0], Index: args[1]}, "delete")
		}
		return l.reads(s.X) && (l.callee(s.X) != "|copy" || l.isLocal(rootOf(ast.Unparen(s.X).(*ast.CallExpr).Args[0])))
	case *ast.BranchStmt:
		if s.Tok == token.BREAK && l.depth == 0 {
			l.exits = append(l.exits, "break")
		}
		return s.Label == nil
	case *ast.ReturnStmt:
		if l.callback {
			return l.callbackReturn(s)
		}
		exit := "return"
		for _, result := range s.Results {
			exit += " " + types.ExprString(result)
		}
		l.exits = append(l.exits, exit)
		return l.reads(s.Results...) && !slices.ContainsFunc(s.Results, l.varies)
	}
	return false
}

// callbackReturn takes "return true" as continue, and any other return as a break that may happen.
func (l *loop) callbackReturn(s *ast.ReturnStmt) bool {
	if len(s.Results) != 1 || types.ExprString(s.Results[0]) != "true" {
		l.exits = append(l.exits, "break")
	}
	return l.reads(s.Results...)
}

// varies says whether e uses a variable of the turn.
func (l *loop) varies(e ast.Expr) (found bool) {
	ast.Inspect(e, func(n ast.Node) bool {
		name, ok := n.(*ast.Ident)
		found = found || ok && l.isLocal(name)
		return !found
	})
	return found
}

func (l *loop) assignment(s *ast.AssignStmt) bool {
	if !slices.ContainsFunc(s.Lhs, func(e ast.Expr) bool { return !l.isOwn(e) }) {
		return l.reads(s.Rhs...)
	}
	if len(s.Lhs) > 1 {
		return false
	}
	to, from := s.Lhs[0], s.Rhs[0]
	name := types.ExprString(to)
	if index, ok := to.(*ast.IndexExpr); ok && l.isKey(index.Index) {
		return l.reads(from) && l.change(to, byEntry)
	}
	if s.Tok != token.ASSIGN {
		how := map[token.Token]string{
			token.ADD_ASSIGN: "+", token.SUB_ASSIGN: "+", token.MUL_ASSIGN: "*",
			token.OR_ASSIGN: "|", token.AND_ASSIGN: "&", token.XOR_ASSIGN: "^",
		}[s.Tok]
		return how != "" && isBasic(l.info.TypeOf(to), types.IsInteger) && l.reads(from) && l.change(to, how)
	}
	if elements := l.appendsTo(from, name); elements != nil {
		l.collected = append(l.collected, to)
		return l.reads(elements...) && l.change(to, "append")
	}
	if term := l.addedExactly(from, name); term != nil {
		return l.reads(term) && l.change(to, "+")
	}
	if id := l.callee(from); id == "|min" || id == "|max" {
		args := ast.Unparen(from).(*ast.CallExpr).Args
		others := slices.DeleteFunc(slices.Clone(args), func(e ast.Expr) bool { return types.ExprString(e) == name })
		return len(others) < len(args) && l.reads(others...) && l.change(to, id)
	}
	if b, ok := from.(*ast.BinaryExpr); ok && types.ExprString(b.X) == name && (b.Op == token.LOR || b.Op == token.LAND ||
		b.Op == token.ADD && isBasic(l.info.TypeOf(to), types.IsInteger)) {
		return l.reads(b.Y) && l.change(to, b.Op.String())
	}
	return !l.varies(from) && l.reads(from) && l.change(to, byConstant+types.ExprString(from))
}

// addedExactly gives x if e is name.Add(x), x.Add(name) or name.Sub(x), by one of the exactSums.
func (l *loop) addedExactly(e ast.Expr, name string) ast.Expr {
	c, ok := e.(*ast.CallExpr)
	if !ok || len(c.Args) != 1 || !exactSums.MatchString(l.callee(c)) {
		return nil
	}
	switch method, ok := c.Fun.(*ast.SelectorExpr); {
	case ok && types.ExprString(method.X) == name:
		return c.Args[0]
	case ok && method.Sel.Name == "Add" && types.ExprString(c.Args[0]) == name:
		return method.X
	}
	return nil
}

// keepsExtreme knows "if v > best { best = v }".
func (l *loop) keepsExtreme(s *ast.IfStmt) bool {
	test, ok := s.Cond.(*ast.BinaryExpr)
	if !ok || s.Else != nil || len(s.Body.List) != 1 {
		return false
	}
	set, ok := s.Body.List[0].(*ast.AssignStmt)
	if !ok || set.Tok != token.ASSIGN || len(set.Lhs) != 1 || l.isOwn(set.Lhs[0]) {
		return false
	}
	var larger, smaller string
	switch test.Op {
	case token.GTR, token.GEQ:
		larger, smaller = types.ExprString(test.X), types.ExprString(test.Y)
	case token.LSS, token.LEQ:
		larger, smaller = types.ExprString(test.Y), types.ExprString(test.X)
	}
	best, candidate := types.ExprString(set.Lhs[0]), types.ExprString(set.Rhs[0])
	if larger == candidate && smaller == best {
		return l.reads(set.Rhs[0]) && l.change(set.Lhs[0], "|max")
	}
	return smaller == candidate && larger == best && l.reads(set.Rhs[0]) && l.change(set.Lhs[0], "|min")
}

// fillsNext knows "keys[i] = k; i++".
func (l *loop) fillsNext(first, second ast.Stmt) bool {
	set, isSet := first.(*ast.AssignStmt)
	step, isStep := second.(*ast.IncDecStmt)
	if !isSet || !isStep || len(set.Lhs) != 1 {
		return false
	}
	index, ok := set.Lhs[0].(*ast.IndexExpr)
	if !ok || !is[*types.Slice](l.info.TypeOf(index.X)) || types.ExprString(index.Index) != types.ExprString(step.X) {
		return false
	}
	l.collected = append(l.collected, index.X)
	return l.reads(set.Rhs...) && l.change(index.X, "append") && l.change(step.X, "+")
}

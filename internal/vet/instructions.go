package vet

import (
	"go/constant"
	"go/token"
	"go/types"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/go/ssa"
)

// A reader fills in the summary of one function.
type reader struct {
	*summarizer
	f   *function
	pos token.Pos // of the latest instruction that had one
}

func (s *summarizer) readFunction(fn *ssa.Function) {
	r := reader{s, s.out.Functions[ssaID(fn)], fn.Pos()}
	r.f.Pointer = len(fn.Params) > 0 && is[*types.Pointer](fn.Params[0].Type())
	r.f.At = s.site(fn.Pos())
	r.f.Setter = fn.Signature.Recv() != nil && isMessage(fn.Signature.Recv().Type()) && messageSetters.MatchString(fn.Name())
	r.f.Returns = make([]origins, fn.Signature.Results().Len())
	for instruction := range instructions(fn) {
		if instruction.Pos().IsValid() {
			r.pos = instruction.Pos()
		}
		if !s.inTest(r.pos) {
			r.read(instruction)
			r.readText(instruction)
		}
	}
}

func (r *reader) hazard(k kind, what string) {
	r.f.Hazards = append(r.f.Hazards, hazard{Kind: k, What: what, At: r.site(r.pos)})
}

func (r *reader) read(instruction ssa.Instruction) {
	for _, operand := range instruction.Operands(nil) {
		if global, ok := (*operand).(*ssa.Global); ok {
			if id := objectID(global.Pkg.Pkg, global.Name()); r.judged(id) {
				if k, bad := judge(id); bad {
					r.hazard(k, display(id))
				}
			} else if !r.library {
				r.f.Uses = append(r.f.Uses, use{id, r.site(r.pos)})
			}
		}
	}
	if options, node := setsOrder(instruction); options != nil {
		r.flowInto(options, origins{dispatch: {node}})
	}
	switch i := instruction.(type) {
	case *ssa.Go:
		r.hazard(concurrency, "a go statement")
	case *ssa.Select:
		r.hazard(concurrency, "select")
	case *ssa.Send:
		r.hazard(concurrency, "sending on a channel")
	case *ssa.UnOp:
		if i.Op == token.ARROW {
			r.hazard(concurrency, "receiving from a channel")
		}
	case *ssa.BinOp:
		if i.Op == token.ADD || i.Op == token.SUB {
			if operands := r.trace(product, i.X, i.Y); len(operands) > 0 {
				r.f.Sums = append(r.f.Sums, sum{r.site(r.pos), operands})
			}
		} else if (i.Op == token.MUL || i.Op == token.QUO) && isBasic(i.Type(), types.IsComplex) {
			r.hazard(inexact, "complex arithmetic")
		}
	case *ssa.Return:
		for n, result := range i.Results {
			for a, nodes := range r.origins(result) {
				r.f.Returns[n][a] = append(r.f.Returns[n][a], nodes...)
			}
		}
	case *ssa.Alloc:
		r.instantiate(pointee(i.Type()), i.Parent())
	case *ssa.MakeClosure:
		if fn := i.Fn.(*ssa.Function); fn.Parent() == nil {
			r.bind(i)
		}
	case *ssa.Store:
		r.store(i)
	case *ssa.MapUpdate:
		r.write("this assignment", i.Map, write{}, i.Key, i.Value)
		r.fill(i.Map, i.Value)
	case ssa.CallInstruction:
		r.call(i)
	}
}

// bind records a method value.
func (r *reader) bind(value *ssa.MakeClosure) {
	id, receiver := boundID(value), value.Bindings[0]
	r.flow(flow{From: r.origins(receiver), To: parameterNode(id, 0)})
	if isOrderOptions(receiver.Type()) {
		r.flow(flow{From: r.origins(receiver), To: boundReceiverNode(id)})
	}
	if id := functionID(value.Fn.(*ssa.Function).Object().(*types.Func)); loggerReaders.MatchString(id) {
		r.hazard(logEnabled, display(id))
	}
	if types.IsInterface(receiver.Type()) {
		method := value.Fn.(*ssa.Function).Object().(*types.Func)
		r.forward(id, method, parameterNode(id, 0), r.pos)
		if rangers.MatchString(functionID(method)) && !r.sorted[value.Pos()] {
			r.hazard(mapOrder, display(functionID(method)))
		}
	}
}

// boundID names what a method value calls, which for an interface is a function made up for that place.
func boundID(value *ssa.MakeClosure) string {
	if types.IsInterface(value.Bindings[0].Type()) {
		return ssaID(value.Parent()) + "." + value.Fn.(*ssa.Function).Object().Name() + "$" + value.Name()[1:]
	}
	return ssaID(value.Fn.(*ssa.Function))
}

func (r *reader) flow(f flow) {
	if slices.ContainsFunc(f.From[:], func(nodes []string) bool { return len(nodes) > 0 }) {
		r.f.Flows = append(r.f.Flows, f)
	}
}

func (r *reader) store(i *ssa.Store) {
	from := r.origins(i.Val)
	from[product] = nil
	w := write{Scratch: isBytes(i.Val.Type()), Counter: isBasic(i.Val.Type(), types.IsInteger)}
	switch address := i.Addr.(type) {
	case *ssa.FieldAddr:
		node, _ := fieldOf(address.X.Type(), address.Field)
		_, fresh := r.stores.root(address).(*ssa.Alloc)
		r.flow(flow{From: from, To: node, Fresh: fresh})
	case *ssa.Global:
		r.flow(flow{From: origins{dispatch: from[dispatch]}, To: variableNode + objectID(address.Pkg.Pkg, address.Name())})
	case *ssa.IndexAddr:
		r.fill(address.X, i.Val)
		w.Counter = false
		if isBytes(address.X.Type()) {
			w.Scratch, w.Bytes = true, r.trace(borrowed, address.X)
		}
	}
	if _, captured := r.stores.root(i.Addr).(*ssa.Alloc); captured && r.stores.root(i.Addr).Parent() != i.Parent() {
		r.f.Effects = true
	}
	if r.stores.undone(i) {
		r.write("this assignment", i.Addr, w)
	} else {
		r.write("this assignment", i.Addr, w, i.Val)
	}
}

// fill records that an element goes into a container that a field or variable holds.
func (r *reader) fill(container, element ssa.Value) {
	r.flowInto(container, origins{dispatch: r.trace(dispatch, element), borrowed: r.trace(borrowed, element)})
}

// flowInto records a flow to each field or variable that holds v.
func (r *reader) flowInto(v ssa.Value, from origins) {
	for _, node := range r.trace(dispatch, v) {
		if strings.HasPrefix(node, fieldNode) || strings.HasPrefix(node, variableNode) {
			r.flow(flow{From: from, To: node})
		}
	}
}

func (r *reader) write(what string, target ssa.Value, w write, values ...ssa.Value) {
	w.At, w.What, w.Place, w.Value = r.site(r.pos), what, r.trace(memory, target), r.trace(borrowed, values...)
	if len(w.Place) > 0 {
		r.f.Writes = append(r.f.Writes, w)
		r.f.Effects = true
	}
}

// calleeID is empty for a dynamic call. An interface that known.go speaks of counts as static.
func calleeID(c *ssa.CallCommon) string {
	if c.IsInvoke() {
		id := functionID(c.Method)
		pkg, _ := splitID(id)
		if _, bad := judge(id); bad || pkg == cborPath || pkg == protoreflectPath || strings.HasPrefix(id, servicePath+"|Cluster.") {
			return id
		}
		return ""
	}
	switch callee := c.Value.(type) {
	case *ssa.Builtin:
		return objectID(nil, callee.Name())
	case *ssa.Function:
		return ssaID(callee)
	}
	return ""
}

func arguments(c *ssa.CallCommon) []ssa.Value {
	if c.IsInvoke() {
		return append([]ssa.Value{c.Value}, c.Args...)
	}
	return c.Args
}

func callNode(i ssa.CallInstruction) string {
	if value := i.Value(); value != nil {
		return ssaID(i.Parent()) + "#c" + value.Name()
	}
	return ssaID(i.Parent()) + "#c" + strconv.Itoa(int(i.Pos()-i.Parent().Pos()))
}

func (r *reader) call(i ssa.CallInstruction) {
	common := i.Common()
	id, args := calleeID(common), arguments(common)
	if _, builtin := common.Value.(*ssa.Builtin); builtin {
		r.builtin(lastName(id), args)
		return
	}
	c := &call{At: r.site(r.pos), Node: callNode(i), Callee: id, Sorted: r.sorted[common.Pos()]}
	for _, arg := range args {
		c.Args = append(c.Args, r.origins(arg))
	}
	r.f.Calls = append(r.f.Calls, c)
	if exactPowers.MatchString(id) {
		exponent, known := args[len(args)-1].(*ssa.Const)
		c.At.Ignored = c.At.Ignored || known && exponent.Int64() >= 0
	}
	switch {
	case id == "":
		r.f.Effects = true
		c.Via = r.trace(dispatch, common.Value)
		if common.IsInvoke() {
			c.Method = common.Method.Name()
			if _, generic := types.Unalias(common.Value.Type()).(*types.TypeParam); generic {
				c.Via = append(c.Via, r.nodeOfType(common.Value.Type(), i.Parent()))
			}
		}
	case r.judged(id):
		r.judgedCall(i, c)
	default:
		for n, t := range common.StaticCallee().TypeArgs() {
			r.flow(flow{From: origins{dispatch: {r.nodeOfType(t, i.Parent())}}, To: typeParameterNode(id, n)})
		}
	}
	r.readTextCall(i, c)
}

func (r *reader) builtin(name string, args []ssa.Value) {
	switch {
	case name == "print" || name == "println":
		r.hazard(outside, name)
	case name != "delete" && name != "clear" && name != "copy":
	case isBytes(args[0].Type()):
		r.write(name, args[0], write{Scratch: true, Bytes: r.trace(borrowed, args[0])})
	case name == "copy":
		r.write(name, args[0], write{}, args[1])
	default:
		r.write(name, args[0], write{})
	}
}

// judgedCall records what a function with no summary does with its arguments.
func (r *reader) judgedCall(i ssa.CallInstruction, c *call) {
	id, args := c.Callee, arguments(i.Common())
	pkg, _ := splitID(id)
	switch {
	case len(args) == 0:
	case decoders.MatchString(id):
		r.write(display(id), args[len(args)-1], write{})
	case id == protobufPath+"/types/known/anypb|UnmarshalTo":
		r.write(display(id), args[1], write{})
	case putters.MatchString(id) && len(args) == 3:
		r.write(display(id), args[1], write{Scratch: true, Bytes: r.trace(borrowed, args[1])})
	case keepers.MatchString(id):
		r.write(display(id), args[0], write{}, args[1:]...)
	case mutators.MatchString(id):
		r.write(display(id), args[0], write{Scratch: pkg == "bytes" || pkg == "strings", Counter: pkg == "sync/atomic"})
	case formatters.MatchString(id):
		format, ok := args[len(args)-2].(*ssa.Const)
		if ok && addressOf.MatchString(strings.ReplaceAll(constant.StringVal(format.Value), "%%", "")) {
			r.hazard(address, "%p")
		}
	}
	if pkg == "log/slog" {
		r.readLogCall(i, c)
	}
	if pkg == "log" || pkg == "log/slog" {
		return
	}
	for n, arg := range args {
		var methods []string
		if is[*types.Signature](arg.Type()) {
			methods = []string{""}
		} else if isAnyMessage(arg.Type()) && inProtobuf.MatchString(id) {
			continue // the lists say what protobuf does to a message
		} else {
			methods = calledByReflection[pkg]
			if is[*types.Interface](arg.Type()) {
				if declared := core(arg.Type()).(*types.Interface); declared.NumMethods() > 0 {
					methods = nil
					for method := range declared.Methods() {
						methods = append(methods, method.Name())
					}
				}
			}
		}
		for _, method := range methods {
			if via := c.Args[n][dispatch]; len(via) > 0 {
				callback := &call{At: c.At, Node: c.Node + "/" + strconv.Itoa(n) + method, Via: via, Method: method}
				callback.Sorted = c.Sorted || orderFree.MatchString(id)
				if method != "" {
					callback.Args = c.Args[n : n+1]
				}
				r.f.Calls = append(r.f.Calls, callback)
				r.readTextCallback(c, callback)
			}
		}
	}
}

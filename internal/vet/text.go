package vet

import (
	"fmt"
	"go/constant"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"
)

// Protobuf varies the spaces in its JSON, its text format and its errors by a hash of the executable. Such text is
// followed from the call that makes it, and is reported there if anything but a logger depends on it.
var (
	// messagePrinters return such text. The old API has printers of its own, which are stable.
	messagePrinters = oneOf(protobufPath+`/encoding/proto(json|text):(MarshalOptions.)?(Format|Marshal|MarshalAppend)`,
		protobufPath+`/types/known/structpb:.*\.MarshalJSON`)

	// textCarriers return text or an error that is made from their arguments.
	textCarriers = oneOf(`fmt:(Sprint.*|Append.*|Errorf)`, `errors:(New|Join|Unwrap|AsType)`, `:append`,
		`(bytes|strings|slices):(Clone|Concat|Join|Trim.*|To(Lower|Upper)|Replace.*)`, `strconv:Quote`)

	// textIgnorers give the service nothing that depends on the text in their arguments.
	textIgnorers = oneOf(`(log|log/slog|`+loggersAndMetrics+`):.*`, serviceMetrics, `errors:(Is|As)`, `fmt:Print.*`)

	// spaceIgnorers read JSON or the text format, and drop its spaces.
	spaceIgnorers = oneOf(`encoding/json:(Compact|Indent|Unmarshal|Valid)`,
		protobufPath+`/encoding/proto(json|text):(UnmarshalOptions.)?Unmarshal`)

	printers = oneOf(`fmt:(Sprint.*|Append.*|Fprint.*|Errorf)`)
	verbs    = regexp.MustCompile(`%[-+# 0-9.]*.`)
)

// textMethods return the text of their receiver, or an error within it.
var textMethods = []string{"Error", "String", "Unwrap"}

// A textUse is an instruction whose effect depends on the characters of some values.
type textUse struct {
	At    site
	Nodes []string
}

func isText(t types.Type) bool { return isBasic(t, types.IsString) || isBytes(t) }

func (r *reader) useText(nodes []string) {
	if len(nodes) > 0 {
		r.f.TextUses = append(r.f.TextUses, textUse{r.site(r.pos), nodes})
	}
}

// readText records how an instruction uses text, other than by passing it to a function. To store it counts, unless
// that is within something that the function has just made, which a tracer then follows in its place.
func (r *reader) readText(instruction ssa.Instruction) {
	var operands []ssa.Value
	switch i := instruction.(type) {
	case *ssa.Store:
		switch r.stores.root(i.Addr).(type) {
		case *ssa.Alloc, *ssa.MakeSlice:
		default:
			r.useText(r.trace(text, i.Val))
		}
	case *ssa.MapUpdate:
		if _, made := r.stores.root(i.Map).(*ssa.MakeMap); !made {
			r.useText(r.trace(text, i.Key, i.Value))
		}
	case *ssa.BinOp:
		if i.Op != token.ADD {
			operands = []ssa.Value{i.X, i.Y}
		}
	case *ssa.Lookup:
		operands = []ssa.Value{i.Index}
	case *ssa.Index, *ssa.IndexAddr, *ssa.Range:
		operands = []ssa.Value{*i.Operands(nil)[0]}
	case *ssa.Call:
		if _, builtin := i.Call.Value.(*ssa.Builtin); builtin && calleeID(&i.Call) != "|append" {
			operands = slices.Clone(i.Call.Args)
		}
	}
	r.useText(r.trace(text, slices.DeleteFunc(operands, func(v ssa.Value) bool { return !isText(v.Type()) })...))
}

// readTextCall records where a call may make text.
func (r *reader) readTextCall(i ssa.CallInstruction, c *call) {
	common := i.Common()
	if results := common.Signature().Results(); results.Len() > 0 && typeID(results.At(results.Len()-1).Type()) == "|error" {
		c.Error = resultNode(c.Node, results.Len()-1)
	}
	switch {
	case c.Method == "String":
		c.Printed = c.Via
	case lastName(c.Callee) == "String" && len(common.Args) == 1:
		if t := common.Args[0].Type(); isMessage(t) || isAnyMessage(pointee(t)) {
			c.Printed = []string{r.nodeOfType(t, i.Parent())}
		}
	case printers.MatchString(c.Callee):
		c.Printed = r.trace(dispatch, r.printed(c.Callee, common.Args)...)
		if strings.HasPrefix(c.Callee, "fmt|Fprint") {
			r.useText([]string{resultNode(c.Node, 0)})
		}
	}
}

// printed gives the operands of a function of fmt, but for those of which it prints only the type.
func (r *reader) printed(id string, args []ssa.Value) (operands []ssa.Value) {
	list := args[len(args)-1:]
	if !formatters.MatchString(id) {
		return list
	}
	format, known := args[len(args)-2].(*ssa.Const)
	array, literal := r.stores.root(list[0]).(*ssa.Alloc)
	if !known || !literal || array.Comment != "varargs" {
		return list
	}
	found := slices.DeleteFunc(verbs.FindAllString(constant.StringVal(format.Value), -1), func(verb string) bool { return verb == "%%" })
	stores := r.stores.within[array]
	if len(found) != len(stores) || strings.ContainsAny(strings.Join(found, ""), "[*") {
		return list
	}
	for n, store := range stores {
		if !strings.HasSuffix(found[n], "T") {
			operands = append(operands, store.(*ssa.Store).Val)
		}
	}
	return operands
}

// readTextCallback records what becomes of the result of a method that a function with no summary calls.
func (r *reader) readTextCallback(c, callback *call) {
	result := []string{resultNode(callback.Node, 0)}
	switch {
	case textCarriers.MatchString(c.Callee):
		r.flow(flow{From: origins{text: result}, To: resultNode(c.Node, 0)})
	case !textIgnorers.MatchString(c.Callee) && callback.Method != "MarshalJSON": // encoding/json compacts that
		r.useText(result)
	}
}

// textResult traces the result of a call for the text aspect.
func (t *tracer) textResult(c *ssa.Call, index int) {
	t.add(resultNode(callNode(c), index))
	if c.Call.IsInvoke() && slices.Contains(textMethods, c.Call.Method.Name()) {
		t.part(c.Call.Value, true)
	} else if textCarriers.MatchString(calleeID(&c.Call)) {
		for _, arg := range c.Call.Args {
			t.part(arg, true)
		}
	}
}

// texts reports each call that makes text which differs between builds, if the text is used.
func (w *walk) texts(hook string) (findings []Finding) {
	var g graph
	for _, f := range w.order {
		for _, c := range f.Calls {
			for _, source := range w.textsFrom(c) {
				if g == nil {
					g = w.graph(text)
				}
				if at, used := w.textUse(g.spread(source.node), source.kind, hook); used {
					what := fmt.Sprintf("%s, used at %s:%d,", source.what, filepath.Base(at.File), at.Line)
					findings = append(findings, w.taintFinding(source.kind, what, f, c.At, descent{}))
				}
			}
		}
	}
	return findings
}

type textSource struct {
	kind       kind
	what, node string
}

func (w *walk) textsFrom(c *call) (sources []textSource) {
	if c.At.Ignored {
		return nil
	}
	printed := w.values(c.Printed, false, map[searched]bool{})
	if slices.ContainsFunc(printed, func(value string) bool { return w.types[value].PrintsMessage }) {
		sources = append(sources, textSource{messageText, "the text of a protobuf message", resultNode(c.Node, 0)})
	}
	for _, t := range w.targets[c] {
		if messagePrinters.MatchString(t.id) {
			sources = append(sources, textSource{messageText, "the result of " + display(t.id), resultNode(c.Node, 0)})
		}
		if c.Error != "" && inProtobuf.MatchString(t.id) {
			sources = append(sources, textSource{errorText, "the text of the error from " + display(t.id), c.Error})
		}
	}
	return sources
}

// textUse finds a place that depends on the text. An error that a hook returns is in no state and no reply that
// replicas must agree on, and so does not count.
func (w *walk) textUse(tainted taint, k kind, hook string) (site, bool) {
	for _, f := range w.order {
		for _, u := range f.TextUses {
			if !u.At.Ignored && tainted.has(u.Nodes) {
				return u.At, true
			}
		}
		for _, c := range f.Calls {
			if !c.At.Ignored && slices.ContainsFunc(c.Args, func(arg origins) bool { return tainted.has(arg[text]) }) && w.usesText(c, k) {
				return c.At, true
			}
		}
	}
	if root := w.order[0]; hook == "OnQuery" && len(root.Returns) > 0 && tainted.has(root.Returns[0][text]) {
		return root.At, true
	}
	return site{}, false
}

// usesText says whether a call may depend on the text in its arguments in a way that the walk does not follow.
func (w *walk) usesText(c *call, k kind) bool {
	if slices.Contains(textMethods, c.Method) || textCarriers.MatchString(c.Callee) {
		return false
	}
	return len(w.targets[c]) == 0 || slices.ContainsFunc(w.targets[c], func(t target) bool {
		return w.function(t.id) == nil && !textIgnorers.MatchString(t.id) && (k != messageText || !spaceIgnorers.MatchString(t.id))
	})
}

package vet

import (
	"go/types"
	"path"
	"regexp"
	"strings"
)

// A summary is all that a walk needs to know of one package. Fields are exported for gob.
type summary struct {
	Functions  map[string]*function
	Types      map[string]concreteType // by node
	Services   []serviceType
	BadIgnores []site
	// Initializers has the package variables whose first value differs between processes.
	Initializers map[string]hazard
}

type site struct {
	File         string
	Line, Column int
	Ignored      bool
}

type serviceType struct {
	Name      string
	Hooks     map[string]string // from a hook's name to its function
	Factories []string
	Holds     map[string]bool // the named types that its fields lead to
}

// A concreteType is one that is put in an interface or given as a type argument.
type concreteType struct {
	Methods map[string]string
	HasMap  bool
	// PrintsMessage is set if it is, or holds, a protobuf message that fmt would print.
	PrintsMessage bool
}

type function struct {
	ID       string
	At       site
	Library  bool // of another module, where the user can neither fix nor ignore anything
	Effects  bool // whether it may change what it did not allocate, apart from its static calls
	Pointer  bool // whether its receiver or first parameter is one
	Setter   bool // whether it is a generated method that changes a protobuf message
	Hazards  []hazard
	Calls    []*call
	Uses     []use // none in a library
	Flows    []flow
	Returns  []origins
	Writes   []write
	Sums     []sum
	TextUses []textUse
	Sorts    []string // the parts of its parameters that it sorts before any other use
}

type hazard struct {
	Kind kind
	What string
	At   site
	// Returned marks a map order that shows only in the function's result, which a caller may sort.
	Returned bool
	// UnlessPure, if set, lists the functions of which one must have effects for this to be a hazard.
	UnlessPure []string
	// UnlessSorted lists the calls that get what is out of order. It is no hazard if one of them sorts it.
	UnlessSorted []handover
}

// A handover names a function and a part of its parameters: "1" for the second, "1.keys" for a field of that.
type handover struct{ Callee, Part string }

// A call has a Callee, or else is of whatever Via holds: of its Method if that is set.
type call struct {
	At      site
	Node    string
	Callee  string
	Via     []string
	Method  string
	Args    []origins // a receiver is first
	Sorted  bool      // the result is sorted before any other use, or the callback is checked as a loop's body
	Error   string    // the node of its last result, if that is an error
	Printed []string  // dispatch: what it turns into text
	Logged  []string  // dispatch: what it gives to log/slog
}

// An aspect is a way in which one value can stem from another.
type aspect int

const (
	dispatch aspect = iota // it is, or contains, that function or dynamic type
	borrowed               // it shares or contains those bytes, or that time's zone
	memory                 // it points into what that leads to
	product                // it is that floating-point number, not yet rounded
	text                   // it is made from that text, or contains that error
	aspects
)

// origins lists the nodes from which a value stems. A node is a parameter, a call's result, a type parameter, or a
// string with one of the prefixes below. One node stands for a field in every struct of its type.
type origins [aspects][]string

const (
	fieldNode    = "field:"
	variableNode = "var:"
	functionNode = "func:"
	methodNode   = "method:" // a function, with its receiver already bound
	typeNode     = "type:"
	productNode  = "product"
	unsortedNode = "unsorted" // a CBOR encoder or protobuf's options, which do not sort
	sortedNode   = "sorted"   // protobuf's options, which do
)

type use struct {
	Variable string
	At       site
}

type flow struct {
	From  origins
	To    string
	Fresh bool // To is a field of a struct that this function allocates
}

type write struct {
	At      site
	What    string
	Place   []string // memory
	Value   []string // borrowed
	Bytes   []string // borrowed: the bytes that are overwritten
	Scratch bool     // of a byte buffer
	Counter bool     // of an integer
}

// A sum is a floating-point addition or subtraction.
type sum struct {
	At       site
	Operands []string
}

// functionID is "path|Name" or "path|Receiver.Name", the same for every instance of a generic.
func functionID(f *types.Func) string {
	name := f.Name()
	if receiver := f.Origin().Signature().Recv(); receiver != nil {
		if named, ok := types.Unalias(pointee(receiver.Type())).(*types.Named); ok {
			name = named.Obj().Name() + "." + name
		}
	}
	return objectID(f.Pkg(), name)
}

func objectID(pkg *types.Package, name string) string {
	if pkg == nil {
		return "|" + name
	}
	return pkg.Path() + "|" + name
}

func typeID(t types.Type) string {
	if named, ok := types.Unalias(t).(*types.Named); ok {
		return objectID(named.Obj().Pkg(), named.Obj().Name())
	}
	return "|" + t.String()
}

func splitID(id string) (pkg, name string) {
	pkg, name, _ = strings.Cut(id, "|")
	return pkg, name
}

func lastName(id string) string { return id[strings.LastIndexAny(id, "|.")+1:] }

var majorVersion = regexp.MustCompile(`/v\d+$`)

func display(id string) string {
	pkg, name := splitID(id)
	return path.Base(majorVersion.ReplaceAllString(pkg, "")) + "." + strings.ReplaceAll(name, "$", ".func")
}

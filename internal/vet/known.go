package vet

import (
	"regexp"
	"strings"
)

const (
	modulePath    = "github.com/lockstep-rsm/lockstep"
	servicePath   = modulePath + "/service"
	canonicalPath = servicePath + "/canonical"
	cborPath      = "github.com/fxamacker/cbor/v2"
	decimalPath   = "github.com/shopspring/decimal"

	serviceMetrics    = servicePath + `:(Counter|Gauge|Histogram)\..*`
	loggersAndMetrics = `(go.uber.org/zap|github.com/(rs/zerolog|sirupsen/logrus|prometheus/client_golang))(/.*)?`
)

// isolationCounter only tells the copies of a tree apart, and shows in no result.
const isolationCounter = "github.com/tidwall/btree|gisoid"

// oneOf matches a whole ID. In its patterns a colon stands for the bar after the package's path.
func oneOf(patterns ...string) *regexp.Regexp {
	return regexp.MustCompile("^(" + strings.ReplaceAll(strings.Join(patterns, "|"), ":", `\|`) + ")$")
}

// judgedPackages are treated like the standard library. They are Lockstep itself; loggers and metrics, which give the
// service nothing back; and encoders, whose order hangs on options that a walk of their code cannot follow.
var judgedPackages = oneOf(
	modulePath, modulePath+`/(service|cluster|consensus|log|snapshot|internal)(/.*)?`,
	loggersAndMetrics, cborPath, eitherProtobuf+`/.*`, `golang.org/x/sys/.*`)

// hasSummary is asked of packages outside the standard library. Lockstep's canonical is read like any library, since
// it calls the service's code back and keeps its values.
func hasSummary(path string) bool { return path == canonicalPath || !judgedPackages.MatchString(path) }

// harmless overrides hazardous.
var harmless = oneOf(
	`math/rand(/v2)?:New.*`, `.*:(init|.*\.Error|.*\.Unwrap|Err[A-Z].*)`,
	`os:(Is[A-Z].*|NewSyscallError|Expand)`, `syscall:(Errno|Signal)\..*`,
	`net:(Parse.*|SplitHostPort|JoinHostPort|CIDRMask|IPv4.*|(IP|IPNet|IPMask|HardwareAddr)\..*)`,
	`net/http:(StatusText|CanonicalHeaderKey|Header\..*)`)

// hazardous lists functions and variables of the packages that have no summary.
var hazardous = []struct {
	kind kind
	ids  *regexp.Regexp
}{
	{clock, oneOf(`time:(Now|Since|Until|After|AfterFunc|Sleep|Tick|NewTimer|NewTicker|(Timer|Ticker)\..*)`,
		`context:With(Timeout|Deadline).*`, protobufPath+`/types/known/timestamppb:Now`, oldProtobufPath+`/ptypes:TimestampNow`)},
	{zone, oneOf(`time:(Local|LoadLocation|Time.Local)`)},
	{random, oneOf(`math/rand(/v2)?:[^.]*`, `(crypto/rand|hash/maphash):.*`, `crypto/.*:(GenerateKey.*|.*\.GenerateKey)`,
		`crypto/ecdsa:Sign.*`)},
	{mapOrder, oneOf(`sync:Map.Range`, `reflect:Value.(MapRange|Seq2?)`, oldProtobufPath+`/proto:ExtensionDescs`,
		protobufPath+`/reflect/(protorange:Range|protoregistry:.*\.Range.*)`)},
	{mapOrder, rangers},
	{concurrency, oneOf(`sync:(WaitGroup.Go|Cond.Wait|.*Mutex.Try.*)`, `context:AfterFunc`,
		`runtime:(SetFinalizer|AddCleanup)`, `weak:.*`)},
	{outside, oneOf(`(os|os/.*|syscall|net|net/(http|rpc|smtp)(/.*)?|crypto/tls|database/sql|plugin|flag|log/syslog):.*`,
		`golang.org/x/sys/(unix|windows):.*`, `io/ioutil:(ReadFile|WriteFile|ReadDir|Temp.*)`,
		`path/filepath:(Abs|Glob|Walk|WalkDir|EvalSymlinks)`, `fmt:(Print|Scan).*`,
		`runtime:(Num.*|GOMAXPROCS|GOROOT|ReadMemStats|Stack|Version)`, `runtime/(debug|metrics):.*`,
		modulePath+`/cluster(/client)?:(Start|Dial.*|Subscribe|(Node|Session|Reader|Subscription)\..*)`)},
	{inexact, oneOf(`math:(A?(sin|cos|tan)h?|Sinh?|Cosh?|Tanh?|Sincos|Atan2|Exp|Exp2|Expm1|Log|Log2|Log10|Log1p|Pow|Cbrt|Hypot|Erf.*|Gamma|Lgamma|[JY][01n])`)},
}

func judge(id string) (kind, bool) {
	for _, h := range hazardous {
		if h.ids.MatchString(id) {
			return h.kind, !harmless.MatchString(id)
		}
	}
	return 0, false
}

var (
	// rangers call their last argument for each entry, in any order, until it returns false. The methods that are
	// keyReaders give a different result for each key.
	rangers    = oneOf(protoreflectPath+`:(Message|Map).Range`, protobufPath+`/(proto:RangeExtensions|types/dynamicpb:Message.Range)`)
	keyReaders = oneOf(protoreflectPath + `:MapKey.(String|Int|Uint|Bool|Interface)`)

	// unstableEncoders write the maps in their last argument in any order. The optional ones do so unless set to sort.
	unstableEncoders = oneOf(`encoding/gob:Encoder.Encode`, cborPath+`:Marshal`)
	optionalEncoders = oneOf(cborPath + `:(Encoder.Encode|.*EncMode.Marshal)`)

	// sharers return what may share bytes with their first argument.
	sharers = oneOf(`bytes:(Trim.*|Cut.*|Split.*|Fields.*|Lines|NewReader|NewBuffer|Buffer.(Bytes|Next))`,
		`strings:(Trim.*|Cut.*|Split.*|Fields.*)`, `slices:(Clip|Grow|Delete.*|Compact.*|Insert|Replace|Chunk)`,
		protoreflectPath+`:(ValueOfBytes|Value.(Message|List|Map|Bytes)|(Message|List|Map).(Get|Mutable|AppendMutable|Interface))`,
		protobufPath+`/(types/known/wrapperspb:Bytes|encoding/protowire:ConsumeBytes)`, wellKnownTypes+`:.*\.Get.*`)

	// copiers return the elements of their first argument.
	copiers = oneOf(`slices:(Clone|Collect|Sorted.*|Values|All)`, `maps:(Clone|Keys|Values|All)`)

	// keepers put their other arguments into their first, and mutators change it in some other way.
	keepers = oneOf(`container/list:List.(Push|Insert).*`, `container/heap:Push`, `maps:(Copy|Insert)`,
		`sync:Map.(Store|Swap|LoadOrStore|CompareAndSwap)`, `sync/atomic:(.*\.)?(Store|Swap|CompareAndSwap).*`,
		`(`+protoreflectPath+`|`+protobufPath+`/types/dynamicpb):(Message|List|Map).(Set|SetUnknown|Append)`, eitherProtobuf+`/proto:SetExtension`)
	mutators = oneOf(`sync/atomic:(.*\.)?(Add|And|Or).*`, `sync:Map.(.*Delete|Clear)`, `maps:DeleteFunc`,
		`container/list:List.(Init|Remove|Move.*)`, `container/heap:.*`, `math/rand(/v2)?:(Rand|PCG|ChaCha8|Zipf)\.[^M].*`,
		`slices:(Sort|SortFunc|SortStableFunc|Reverse|Delete.*|Compact.*)`, `sort:(Sort|Stable|Slice|SliceStable|Strings|Ints|Float64s)`,
		`math/big:(Int|Rat|Float).(Add|Sub|Mul|Quo|Div|Mod|Neg|Set.*)`, `(bytes:Buffer|strings:Builder).(Write.*|Reset|Truncate)`,
		`(`+protoreflectPath+`|`+protobufPath+`/types/dynamicpb):(Message|List|Map).(Clear|Mutable|AppendMutable|Truncate)`,
		eitherProtobuf+`/proto:(Merge|Reset|Clear.*|DiscardUnknown|SetDefaults)`,
		wellKnownTypes+`:(.*\.(Reset|UnmarshalJSON)|(Any.)?MarshalFrom|FieldMask.(Append|Normalize))`)
	// decoders write to their last argument, and putters to the bytes after their receiver.
	decoders = oneOf(`(encoding/(json|gob|xml)|`+cborPath+`):((DecMode.)?Unmarshal|Decoder.Decode)`, `encoding/binary:Read`,
		protobufPath+`/(proto|encoding/proto(json|text|delim)):(UnmarshalOptions.)?Unmarshal(From)?`, wellKnownTypes+`:Any.UnmarshalTo`,
		oldProtobufPath+`/(proto|jsonpb|ptypes):((Buffer.|Unmarshaler.)?Unmarshal(Merge|Text|String|Next|Any)?|Buffer.Decode(Message|Group))`)
	putters = oneOf(`encoding/binary:.*Endian.Put.*`)
	// mutatingNames are the methods of a library's container that are taken to change it.
	mutatingNames = oneOf(`Set|Put|Add|Insert|ReplaceOrInsert|Push.*|Pop.*|Delete.*|Remove.*|Clear`)

	sorters        = oneOf(`slices:(Sort|SortFunc|SortStableFunc)`, `sort:(Sort|Stable|Slice|SliceStable|Strings|Ints|Float64s)`)
	orderFree      = oneOf(`slices:(Sorted.*|Min|Max|Contains)`, `maps:(Collect|Insert)`)
	collectors     = oneOf(`slices:(Collect|AppendSeq|Values)`)
	growsOrFilters = oneOf(`:append`, `slices:(AppendSeq|Grow|DeleteFunc)`)
	unordered      = oneOf(`maps:(Keys|Values|All)`, `reflect:Value.MapKeys`)

	// pure functions change nothing that the service can see, unless they are mutators.
	pure = oneOf(`(strings|bytes|strconv|math|math/bits|cmp|errors|slices|maps|unicode.*|crypto/sha.*|hash/crc32):[^.]*`,
		`(time|log|log/slog|math/big):.*`, `fmt:(Sprint.*|Errorf)`, `encoding/binary:.*Endian.Uint.*`, `sync:.*Mutex\..*`,
		servicePath+`:(ClientSession.(ID|Name|Principal|Admin|Connected|Room)|Cluster.(Time|Position|Session|Logger))`, serviceMetrics,
		eitherProtobuf+`/proto:(Size|Equal|Clone|CloneOf|Marshal|MarshalOptions.(Size|Marshal))`, wellKnownTypes+`:(New.*|.*\.(Get|As|Is).*)`,
		protoreflectPath+`:((Value|MapKey|.*Descriptors?|.*Name)\..*|ValueOf.*|(Message|List|Map).(Get|Has|Len|IsValid|Descriptor|Interface))`)

	// exactSums neither round nor change their operands, so a total is the same in any order. exactPowers use only
	// integers, unless their exponent is negative.
	exactSums   = oneOf(decimalPath + `:Decimal.(Add|Sub)`)
	exactPowers = oneOf(decimalPath + `:Decimal.PowInt32`)

	localTimes = oneOf(`time:Unix(Milli|Micro)?`)
	zoneFree   = oneOf(`time:Time.(UTC|In|Add|Sub|Before|After|Equal|Compare|IsZero|Unix.*)`, `(log|log/slog|slices|`+servicePath+`):.*`,
		protobufPath+`/types/known/timestamppb:New`, oldProtobufPath+`/ptypes:TimestampProto`)
	formatters = oneOf(`fmt:(Sprintf|Fprintf|Appendf|Errorf)`)
	addressOf  = regexp.MustCompile(`%[-+# 0-9.\[\]]*p`)
)

// calledByReflection gives the methods that a package calls on what it is passed as an empty interface.
var calledByReflection = map[string][]string{
	"fmt":           {"String", "Error", "Format"},
	"encoding/json": {"MarshalJSON", "UnmarshalJSON", "MarshalText", "UnmarshalText"},
	"encoding/gob":  {"GobEncode", "GobDecode", "MarshalBinary", "UnmarshalBinary"},
	cborPath:        {"MarshalCBOR", "UnmarshalCBOR", "MarshalBinary", "UnmarshalBinary"},
}

package canonical

import (
	"bytes"
	"io"
	"log/slog"
	"maps"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/service"
)

func save[State any](t *testing.T, state *State) *service.Snapshot {
	t.Helper()
	var written bytes.Buffer
	require.NoError(t, Write(&written, state))
	return &service.Snapshot{Reader: &written}
}

func reload[State any](t *testing.T, state State) (loaded State) {
	t.Helper()
	require.NoError(t, Read(save(t, &state), &loaded))
	return loaded
}

type account struct{ Balance int64 }

func TestValuesLoadAsTheyWere(t *testing.T) {
	type key struct {
		Name string
		ID   [2]byte
	}
	type state struct {
		NilSlice, EmptySlice []int
		NilBytes, EmptyBytes []byte
		NilMap, EmptyMap     map[string]int
		Text                 string `json:"text"`
		Keyed                map[key]*account
		ByText               map[string]string
		Zero, Precise        time.Time
		Wait                 time.Duration
		Least                int64
		Most                 uint64
		Ratio                float64
		Big                  *big.Int
		Address              netip.Addr
	}
	s := state{
		EmptySlice: []int{}, EmptyBytes: []byte{}, EmptyMap: map[string]int{}, Text: "a\xff\xfe",
		Keyed: map[key]*account{{"\xff", [2]byte{1, 2}}: {3}, {}: nil}, ByText: map[string]string{"\xff": "\xc0", "\xfe": ""},
		Precise: time.Date(2300, 1, 2, 3, 4, 5, 123456789, time.UTC), Wait: 1, Least: math.MinInt64, Most: math.MaxUint64, Ratio: 0.1,
		Big: new(big.Int).Lsh(big.NewInt(-1), 100), Address: netip.MustParseAddr("192.0.2.1"),
	}
	require.Equal(t, s, reload(t, s))
}

func TestALargeStateLoads(t *testing.T) {
	const n = 1<<17 + 1 // the library's default limit, and one
	var s struct {
		Slice   []int
		Map     map[int]bool
		Ordered Map[int, int]
	}
	s.Map = map[int]bool{}
	for i := range n {
		s.Slice, s.Map[i] = append(s.Slice, i), true
		s.Ordered.Set(-i, i)
	}
	loaded := reload(t, s)
	require.True(t, slices.Equal(s.Slice, loaded.Slice))
	require.True(t, maps.Equal(s.Map, loaded.Map))
	require.True(t, maps.Equal(maps.Collect(s.Ordered.All()), maps.Collect(loaded.Ordered.All())))
}

func TestEqualStatesGiveEqualBytes(t *testing.T) {
	type state struct {
		Map     map[int]int
		Ordered Map[int, int]
		Time    time.Time
	}
	written := func(seed uint64) []byte {
		s := state{Map: map[int]int{}, Time: time.Unix(1, 2).In(time.FixedZone("", int(seed)*3600))}
		for _, i := range rand.New(rand.NewPCG(seed, 0)).Perm(500) {
			s.Map[i] = i
			s.Ordered.Set(i, i)
		}
		data, err := io.ReadAll(save(t, &s))
		require.NoError(t, err)
		return data
	}
	require.Equal(t, written(1), written(2))
}

func TestReadReplacesTheStateUnlessThereIsNoSnapshot(t *testing.T) {
	type state struct{ Map map[string]int }
	s := state{map[string]int{"at first": 1}}
	require.NoError(t, Read(nil, &s))
	require.Len(t, s.Map, 1)
	require.NoError(t, Read(save(t, &state{map[string]int{"later": 2}}), &s))
	require.Equal(t, map[string]int{"later": 2}, s.Map)
}

func TestAFieldMayBeAddedButNotLost(t *testing.T) {
	var later struct{ Balance, Limit int64 }
	require.NoError(t, Read(save(t, &account{5}), &later))
	require.EqualValues(t, 5, later.Balance)
	require.ErrorContains(t, Read(save(t, &later), new(account)), "unknown field")
}

type (
	hidden  struct{ balance int } //nolint:unused // it is there to be refused
	chain   struct{ Next *chain }
	oneWay  struct{}
	stamped struct {
		time.Time
		Amount int
	}
)

func (oneWay) MarshalBinary() ([]byte, error) { return nil, nil }

func refusal[Field any](t *testing.T, want string) {
	t.Helper()
	var state struct{ F Field }
	require.ErrorContains(t, Write(io.Discard, &state), want)
	require.ErrorContains(t, Read(nil, &state), want)
}

func TestWhatWouldNotComeBackIsRefused(t *testing.T) {
	refusal[hidden](t, "state.F.balance cannot be in a snapshot: it is not exported")
	refusal[map[int][]*hidden](t, "state.F[][].balance")
	refusal[Map[int, hidden]](t, "state.F[].balance")
	refusal[map[hidden]int](t, "state.F[key].balance")
	refusal[*service.ClientSession](t, "not exported")
	refusal[*slog.Logger](t, "state.F cannot be in a snapshot: a logger or a metric")
	refusal[map[string]service.Counter](t, "keep it in the service")
	refusal[any](t, "would not load as it was")
	refusal[func()](t, "would not load as it was")
	refusal[chain](t, "contains itself")
	refusal[oneWay](t, "not unmarshal")
	refusal[stamped](t, "in place of the whole")
	refusal[struct{ account }](t, "embedded")
	refusal[*[]int](t, "hold the value itself")
	refusal[*time.Time](t, "hold the value itself")
	refusal[map[time.Time]int](t, "keys of type")
	refusal[map[*account]int](t, "keys of type")
	refusal[Map[float64, int]](t, "keys of type")
	refusal[struct {
		A int `json:"-"`
	}](t, "could leave it out")
	refusal[struct {
		A []int `json:"a,omitempty"`
	}](t, "could leave it out")
	refusal[struct {
		A int
		B int `cbor:"A"`
	}](t, "also saved as")
}

func TestWhatIsHeldTwiceIsRefused(t *testing.T) {
	var s struct {
		ByName map[string]*account
		Sorted Map[int, *account]
		Queue  []*account
		Other  map[string]*account
		Index  []*account `cbor:"-"`
	}
	one := &account{1}
	s.ByName, s.Index, s.Queue = map[string]*account{"a": one}, []*account{one}, []*account{nil, nil, {1}}
	require.Nil(t, reload(t, s).Index)

	s.Sorted.Set(1, one)
	require.ErrorContains(t, Write(io.Discard, &s), "one *canonical.account in two places")
	s.Sorted.Delete(1)
	s.Queue[0] = one
	require.ErrorContains(t, Write(io.Discard, &s), "in two places")
	s.Queue, s.Other = nil, s.ByName
	require.ErrorContains(t, Write(io.Discard, &s), "one map[string]*canonical.account in two places")
}

func TestALoopMayChangeTheMap(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		var m Map[int, int]
		model := map[int]int{}
		change := func() {
			if key := random.IntN(400); random.IntN(3) == 0 {
				m.Delete(key)
				delete(model, key)
			} else {
				model[key] = random.Int()
				m.Set(key, model[key])
			}
		}
		for range 500 {
			change()
		}
		loop, at, step := m.All(), -1, 1
		switch seed % 3 {
		case 1:
			loop, at = m.From(100), 99
		case 2:
			loop, at, step = m.Backward(), 400, -1
		}
		next := func() int {
			for at += step; at >= 0 && at < 400; at += step {
				if _, ok := model[at]; ok {
					return at
				}
			}
			return -1
		}
		for key, value := range loop {
			require.Equal(t, next(), key, "seed %d", seed)
			require.Equal(t, model[key], value)
			for range random.IntN(4) {
				change()
			}
			if random.IntN(3) == 0 {
				m.Delete(key)
				delete(model, key)
			}
		}
		require.Equal(t, -1, next(), "seed %d", seed)
		require.Equal(t, len(model), m.Len())
		for key := range m.All() {
			value, ok := m.Get(key)
			require.True(t, ok)
			require.Equal(t, model[key], value)
			break
		}
	}
}

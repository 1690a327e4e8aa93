// Package sound has no findings.
package sound

import (
	"bytes"
	"cmp"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"sort"
	"sync"
	"time"

	"example.com/library"
	"example.com/shop/ledger"
	"github.com/fxamacker/cbor/v2"
	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/canonical"
	"github.com/tidwall/btree"
)

type order struct {
	Price, Size int
	Note        []byte
}

func (o *order) value() int { return o.Price * o.Size }

type shop struct {
	service.Base
	cluster service.Cluster
	stock   map[string]int
	orders  map[int]*order
	list    library.List[*order]
	total   library.Amount
	sorted  canonical.Map[string, int]
	tree    *btree.BTreeG[int]
	current []byte
	reply   []byte
	name    string
	n       int
	x, y    float64
}

var (
	errShort   = errors.New("short")
	logger     = slog.New(slog.NewTextHandler(os.Stderr, nil))
	sorting, _ = cbor.CoreDetEncOptions().EncMode()
	limits     = map[string]int{"a": 1}
	defaults   = order{Price: 1}
	buffers    = sync.Pool{New: func() any { return new(bytes.Buffer) }}
)

func New() service.ClusteredService { return &shop{} }

func (s *shop) OnStart(c service.Cluster, snapshot *service.Snapshot) error {
	s.cluster = c
	s.tree = btree.NewBTreeG(cmp.Less[int])
	canonical.Read(snapshot, &s.sorted)
	return json.NewDecoder(snapshot).Decode(&s.stock)
}

func (s *shop) OnTakeSnapshot(w io.Writer) error {
	ledger.Print(w, s.n)
	canonical.Write(w, &s.sorted)
	sorting.NewEncoder(w).Encode(s.stock)
	for _, n := range s.sorted.All() {
		ledger.Print(w, n)
	}
	var orders []*order
	s.list.Each(func(o *order) { orders = append(orders, o) })
	slices.SortFunc(orders, func(a, b *order) int { return cmp.Compare(a.Price, b.Price) })
	return errors.Join(gob.NewEncoder(w).Encode(orders), json.NewEncoder(w).Encode(s.stock))
}

func (s *shop) OnInit() {
	slog.Info("started", "at", s.cluster.Time(), "stock", s.stock)
	s.name = fmt.Sprintf("%v 100%%p %v %v", s.stock, time.Unix(1, 0).UTC(), errShort)
	s.cluster.ScheduleTimer(service.Timer{Deadline: time.Unix(0, 1).Add(time.Second)})
	s.n = s.cluster.Rand().IntN(6) + rand.New(rand.NewPCG(1, 2)).Int() + limits["a"] + library.Length("a")
	o := defaults
	o.Price++
	buffer := buffers.Get().(*bytes.Buffer)
	buffer.Reset()
	buffers.Put(buffer)
	s.list.Each(func(o *order) { o.Size++ })

	s.x = float64(s.x*s.y) + 1
	t := s.x * s.y
	s.y += float64(t)
	s.x = s.y*2 + math.Sqrt(s.y) + s.y/3

	//lockstep:ignore only logged
	slog.Info("took", "time", time.Since(s.cluster.Time()))
	ledger.Unused() //lockstep:ignore the result is dropped
}

func (s *shop) names() (names []string) {
	for name := range s.stock {
		names = append(names, name)
	}
	return names
}

func (s *shop) all() iter.Seq[string] {
	return func(yield func(string) bool) {
		for name := range s.stock {
			if !yield(name) {
				return
			}
		}
	}
}

func (s *shop) has(n int) bool {
	for _, count := range s.stock {
		if count == n {
			return true
		}
	}
	return false
}

func (s *shop) OnSessionOpen(c *service.ClientSession) {
	for _, name := range slices.Sorted(maps.Keys(s.stock)) {
		c.Offer([]byte(name))
	}
	var names []string
	for name, n := range s.stock {
		if n > 0 {
			names = append(names, name)
		}
	}
	sort.Strings(names)
	ids, i := make([]int, len(s.orders)), 0
	for id := range s.orders {
		ids[i] = id
		i++
	}
	slices.Sort(ids)
	keys := slices.Collect(maps.Keys(s.stock))
	slices.Sort(keys)
	converted := sort.StringSlice(slices.Collect(maps.Keys(s.stock)))
	sort.Sort(converted)
	mine := s.names()
	slices.Sort(mine)
	theirs := library.Keys(s.stock)
	slices.Sort(theirs)
	s.name = slices.Sorted(s.all())[0]

	count, least, most, found := 0, 0, 0, s.has(1)
	sizes, prices := map[int]int{}, map[int]bool{}
	for id, o := range s.orders {
		count++
		s.n += o.value()
		least = min(least, o.Price)
		if o.Price > most {
			most = o.Price
		}
		sizes[id] = o.Size
		prices[o.Price] = true
		o.Size = 0
		if o.Price == 0 {
			delete(s.orders, id)
		}
	}
	for _, n := range s.stock {
		if n == 0 {
			found = true
			break
		}
	}
	maps.Insert(s.stock, maps.All(limits))
	logger.Info("counted", "found", found)
}

type batch struct{ names []string }

func (s *shop) begin(b *batch) {
	slices.Sort(b.names)
	s.name = b.names[0]
}

func first(names []string) string {
	names = slices.DeleteFunc(names, func(name string) bool { return name == "" })
	sort.Strings(names)
	return names[0]
}

func (s *shop) expireAt(t time.Time) {
	if t.After(s.cluster.Time()) {
		s.cluster.ScheduleTimer(service.Timer{Deadline: t})
	}
}

func (s *shop) OnTimerEvent(t service.Timer) {
	s.expireAt(time.Unix(0, 1))
	s.name = t.Deadline.String()
	b := &batch{}
	for name := range s.stock {
		b.names = append(b.names, name)
	}
	s.begin(b)
	names := slices.AppendSeq([]string{}, maps.Keys(limits))
	names = slices.AppendSeq(names, maps.Keys(s.stock))
	s.name = first(names)
	lists := map[string][]int{}
	for name := range s.stock {
		if lists[name] = slices.DeleteFunc(lists[name], func(n int) bool { return n == 0 }); len(lists[name]) == 0 {
			delete(lists, name)
		}
	}
}

func decode(b []byte) *order { return &order{Price: int(b[0]), Note: b[1:]} }

func trim(b []byte) []byte { return b[:1] }

func (s *shop) OnSessionMessage(c *service.ClientSession, msg []byte) {
	s.current = msg
	s.sorted.Set(string(msg), 1)
	s.name = string(trim(msg))
	s.reply = append(trim(s.reply), msg...)
	s.n = decode(msg).Price
	o := decode(msg)
	o.Note = bytes.Clone(o.Note)
	s.orders[1] = o
	s.list.Add(&order{Note: slices.Clone(msg)})
	c.Offer(msg)
	s.cluster.Offer(msg)
	s.current = nil
}

func (s *shop) OnQuery(q service.Query) (service.Answer, error) {
	copied := *s.orders[1]
	copied.Size = 0
	stock := maps.Clone(s.stock)
	delete(stock, string(q.Request))
	s.reply = fmt.Append(s.reply[:0], copied, stock, s.total.Add(s.total))
	return service.Answer{Payload: s.reply}, nil
}

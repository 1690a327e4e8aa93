// Package faulty has a finding on each line that says so, and on no other.
package faulty

import (
	"bytes"
	crypto "crypto/rand"
	"encoding/binary"
	"encoding/gob"
	"fmt"
	"hash/maphash"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"example.com/library"
	"example.com/shop/ledger"
	"github.com/fxamacker/cbor/v2"
	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/canonical"
)

type order struct {
	id  int
	raw []byte
}

type timers struct{ service.Base }

func (timers) OnTimerEvent(service.Timer) { time.Sleep(1) } // want clock

type Shop struct {
	timers
	now      func() time.Time
	store    ledger.Store
	out      io.Writer
	entropy  io.Reader
	handlers map[byte]func()
	started  time.Time
	stock    map[string]int
	prices   map[string]float64
	orders   map[int]*order
	shared   sync.Map
	journal  ledger.Journal
	list     library.List[[]byte]
	sorted   canonical.Map[int, []byte]
	last     []byte
	name     string
	later    func() int
	n        int
	x, y     float64
}

func New(now func() time.Time, store ledger.Store, out io.Writer, entropy io.Reader) *Shop {
	s := &Shop{now: now, store: store, out: out, entropy: entropy, handlers: map[byte]func(){}}
	s.started = time.Now() // want clock
	s.handlers[1] = s.byMethodValue
	return s
}

func (s *Shop) byMethodValue() { s.n = os.Getpid() } // want io

func (s *Shop) OnStart(service.Cluster, *service.Snapshot) error {
	go s.next() // want goroutine
	c := make(chan int)
	select { // want goroutine
	case <-c:
	default:
	}
	return nil
}

type dice struct{}

func (dice) Roll() int { return rand.IntN(6) } // want random

func roll[T interface{ Roll() int }](t T) int { return t.Roll() }

type label int

func (label) String() string { return os.Getenv("LABEL") } // want io

func (s *Shop) OnInit() {
	ledger.Stamp()
	s.now() // want clock
	s.store.Save("")
	s.handlers[1]()
	fmt.Fprintln(s.out, 1)      // want io
	io.ReadFull(s.entropy, nil) // want random
	roll(dice{})
	s.name = fmt.Sprint(label(1))
	func() { time.Since(s.started) }() // want clock
	sort.Slice(s.last, func(int, int) bool {
		return rand.Int() > 0 // want random
	})
	library.Stamp()                    // want clock
	library.Stamp()                    // want clock
	library.Serial()                   // want global
	s.name = time.Unix(1, 0).String()  // want zone
	s.started.In(time.Local)           // want zone
	crypto.Read(s.last)                // want random
	maphash.MakeSeed()                 // want random
	fmt.Println()                      // want io
	s.name = fmt.Sprintf("%p", s.last) // want address
	// want ignore, below
	//lockstep:ignore
	time.Now() // want clock
	time.Now() //lockstep:ignore covers only this line
	time.Now() // want clock
}

type counter struct{ n int }

func (c *counter) add() { c.n++ } // want global

var (
	total  int
	seen   = map[int]bool{}
	hits   atomic.Int64
	visits = &counter{}
)

var host, _ = os.Hostname()

func (s *Shop) OnSessionClose(*service.ClientSession, service.CloseReason) {
	s.name = host        // want io
	write := s.out.Write // want io
	write(nil)
	gob.NewDecoder(nil).Decode(&total) // want global
}

func product(x, y float64) float64 { return x * y }

func (s *Shop) OnSessionOpen(*service.ClientSession) {
	total++        // want global
	seen[1] = true // want global
	hits.Add(1)    // want global
	visits.add()
	s.x = s.x*s.y + 1 // want float
	s.x -= s.y * s.y  // want float
	t := s.x * s.y
	s.y = t + 1                 // want float
	s.y = product(s.x, s.x) + 1 // want float
	s.x = math.Exp(s.y)         // want float
}

func (s *Shop) next() int {
	s.n++
	return s.n
}

func (s *Shop) names() (names []string) {
	for name := range s.stock { // want map-order
		names = append(names, name)
	}
	return names
}

func (s *Shop) OnSessionResume(c *service.ClientSession) {
	for name := range s.stock { // want map-order
		c.Offer([]byte(name))
	}
	for _, price := range s.prices { // want map-order
		s.x += price
	}
	for name := range s.stock { // want map-order
		s.name = name
	}
	for name := range s.stock { // want map-order
		delete(s.stock, name)
		break
	}
	for name, n := range s.stock { // want map-order
		if n > s.n {
			s.n, s.name = n, name
		}
	}
	for _, n := range s.stock { // want map-order
		if s.n < 100 {
			s.n += n
		}
	}
	for name := range s.stock { // want map-order
		s.stock[name] = s.next()
	}
	byCount := map[int]string{}
	for name, n := range s.stock { // want map-order
		byCount[n] = name
	}
	var late []string
	for name := range s.stock { // want map-order
		late = append(late, name)
	}
	s.name = late[0]
	slices.Sort(late)
	s.name = s.names()[0]
	s.name = library.Keys(s.stock)[0]                       // want map-order
	s.name = slices.Collect(maps.Keys(s.stock))[0]          // want map-order
	s.shared.Range(func(_, _ any) bool { return true })     // want map-order
	s.name = reflect.ValueOf(s.stock).MapKeys()[0].String() // want map-order
	for name := range maps.Keys(s.stock) {                  // want map-order
		s.name += name
	}
}

func (s *Shop) sortTooLate(names []string) {
	s.name = names[0]
	slices.Sort(names)
}

func hour(t time.Time) int { return t.Add(time.Second).Hour() }

func (s *Shop) OnSessionDisconnect(*service.ClientSession) {
	names := slices.Collect(maps.Keys(s.stock)) // want map-order
	s.sortTooLate(names)
	s.n = hour(time.UnixMilli(1))        // want zone
	s.started = time.Unix(1, 0)          // want zone
	s.name = fmt.Sprint(time.Unix(1, 0)) // want zone
}

func decode(b []byte) *order { return &order{id: 1, raw: b[1:]} }

func (s *Shop) OnSessionMessage(_ *service.ClientSession, msg []byte) {
	s.orders[1] = decode(msg)                               // want borrowed
	s.name = unsafe.String(unsafe.SliceData(msg), len(msg)) // want borrowed
	s.later = func() int { return len(msg) }                // want borrowed
	s.journal.Note(msg[2:])
	s.sorted.Set(1, msg) // want borrowed
	s.list.Add([]byte("fine"))
	s.list.Add(bytes.Fields(msg)[0])   // want borrowed
	binary.BigEndian.PutUint16(msg, 1) // want borrowed
	msg[0] = 1                         // want borrowed
}

func (s *Shop) OnSelfMessage(msg []byte) { s.last = msg } // want borrowed

func (s *Shop) order(id int) *order { return s.orders[id] }

func (s *Shop) OnQuery(q service.Query) (service.Answer, error) {
	s.last = q.Request[:1] // want borrowed
	s.order(1).id = 2      // want read-only
	s.list.Add(nil)        // want read-only
	return service.Answer{}, nil
}

func (s *Shop) OnConfigCheck(c service.ConfigChange) error {
	s.order(2).id = len(c.Text) // want read-only
	return nil
}

func (s *Shop) OnConfigChange(service.ConfigChange) {
	s.order(3).id = time.Now().Second() // want clock
}

var unsorted, _ = cbor.EncOptions{Time: cbor.TimeUnix}.EncMode()

func encode(w io.Writer, v any) error { return gob.NewEncoder(w).Encode(v) } // want encoder

func (s *Shop) OnTakeSnapshot(w io.Writer) error {
	delete(s.stock, "")                // want read-only
	cbor.NewEncoder(w).Encode(s.stock) // want encoder
	unsorted.Marshal(s.stock)          // want encoder
	for key := range s.sorted.All() {
		s.n = key // want read-only
	}
	return encode(w, struct{ Stock map[string]int }{s.stock})
}

package faulty

import (
	"io"
	"math/rand/v2"
	"os"
	"time"

	"github.com/lockstep-rsm/lockstep/service"
)

type rules interface{ Apply([]byte) }

type generic[R rules] struct {
	service.Base
	rules R
	steps []func()
}

func (*generic[R]) OnStart(service.Cluster, *service.Snapshot) error { return nil }
func (*generic[R]) OnTakeSnapshot(io.Writer) error                   { return nil }

func (g *generic[R]) OnSessionMessage(_ *service.ClientSession, msg []byte) {
	g.rules.Apply(msg)
	for _, step := range g.steps {
		step()
	}
	commands[string(msg)]()
}

type house struct{ last []byte }

func (h *house) Apply(msg []byte) {
	h.last = msg // want borrowed
	time.Now()   // want clock
}

var commands = map[string]func(){
	"roll": func() { rand.Int() }, // want random
}

func init() {
	commands["exit"] = func() { os.Exit(1) } // want io
}

func NewGeneric() service.ClusteredService {
	g := &generic[*house]{rules: &house{}}
	g.steps = append(g.steps, func() { time.Sleep(1) }) // want clock
	return g
}

type starter interface {
	OnStart(service.Cluster, *service.Snapshot) error
}

type fromFile struct{}

func (fromFile) OnStart(service.Cluster, *service.Snapshot) error {
	_, err := os.ReadFile("prices") // want io
	return err
}

type wrapper struct {
	service.Base
	starter
	sums   map[string]int
	levels []level
}

type level struct{ orders [][]byte }

func NewWrapper() service.ClusteredService { return &wrapper{starter: fromFile{}} }

func (w *wrapper) OnTakeSnapshot(out io.Writer) error {
	for name := range w.sums { // want map-order
		if _, err := io.WriteString(out, name); err != nil {
			return err
		}
	}
	return nil
}

func (w *wrapper) OnSessionMessage(_ *service.ClientSession, msg []byte) {
	l := &w.levels[0]
	l.orders = append(l.orders, msg[1:]) // want borrowed
	var first string
	for name := range w.sums { // want map-order
		if first == "" {
			first = name
		}
	}
	for name := range w.sums { // want map-order
		w.sums[name+"'"]++
	}
}

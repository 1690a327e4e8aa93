package servicetest_test

import (
	"fmt"
	"io"
	"runtime"

	"github.com/lockstep-rsm/lockstep/service"
	"github.com/lockstep-rsm/lockstep/service/servicetest"
)

// tickets numbers its replies, and forgets to put the number in its snapshot.
type tickets struct {
	service.Base
	issued int
}

func (*tickets) OnStart(service.Cluster, *service.Snapshot) error { return nil }
func (*tickets) OnTakeSnapshot(io.Writer) error                   { return nil }

func (t *tickets) OnSessionMessage(s *service.ClientSession, _ []byte) {
	t.issued++
	s.Offer(fmt.Appendf(nil, "ticket %d", t.issued))
}

func Example() {
	runTest(func(t servicetest.TB) {
		c := servicetest.Start(t, func() service.ClusteredService { return &tickets{} }, servicetest.Options{})
		alice := c.Open(servicetest.Client{Principal: "alice"})
		fmt.Printf("%s\n", alice.Call([]byte("one, please")))
		fmt.Printf("%s\n", alice.Call([]byte("another")))
	})
	// Output:
	// [ticket 1]
	// servicetest: step 4, session 1 sends "another": an instance loaded from a snapshot did something else, at output 1, byte 7
	//   the original: replied to session 1: "ticket 2"
	//   the twin:     replied to session 1: "ticket 1"
	// Most likely the snapshot lacks part of the state. If not, look for a range over a map, a clock, randomness, a goroutine or a package variable.
}

// runTest stands in for `go test`, and prints the failure.
func runTest(test func(servicetest.TB)) { fmt.Println(failureOf(test)) }

func failureOf(test func(servicetest.TB)) string {
	t, done := new(fakeT), make(chan struct{})
	go func() {
		defer close(done)
		test(t)
	}()
	<-done
	return t.failure
}

type fakeT struct{ failure string }

func (*fakeT) Helper() {}

func (t *fakeT) Fatalf(format string, args ...any) {
	t.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

package accept

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// line is a node's end of a connection in memory.
type line struct {
	net.Conn
	from net.IP
}

func (l line) RemoteAddr() net.Addr { return &net.TCPAddr{IP: l.from} }

// visitor is a connection that has come to a gate.
type visitor struct {
	*Stranger
	far net.Conn
	// heard is all that the far end was told, once the connection is closed.
	heard chan string
}

func visit(t *testing.T, g *Gate, from string) visitor {
	near, far := net.Pipe()
	t.Cleanup(func() { _ = far.Close() })
	v := visitor{far: far, heard: make(chan string, 1)}
	go func() {
		text, _ := io.ReadAll(far)
		v.heard <- string(text)
	}()
	v.Stranger = g.Enter(line{Conn: near, from: net.ParseIP(from)})
	return v
}

// listen has the node wait for what the visitor sends.
func (v visitor) listen() visitor {
	go func() { _, _ = io.Copy(io.Discard, v.Stranger) }()
	synctest.Wait()
	return v
}

func (v visitor) dropped() bool {
	synctest.Wait()
	return len(v.heard) > 0
}

const here = "127.0.0.1"

func TestAFullGateRefusesAtOnceAndDropsNobodyWhomTheNodeKeepsWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(2, []byte("busy"))
		first, second := visit(t, g, here), visit(t, g, here)
		time.Sleep(Timeout / 2)
		third := visit(t, g, here)
		assert.Nil(t, third.Stranger)
		assert.Equal(t, "busy", <-third.heard)

		require.NoError(t, first.Leave())
		assert.NotNil(t, visit(t, g, here).Stranger)
		assert.False(t, first.dropped() || second.dropped())
	})
}

func TestAStrangerThatDawdlesGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(3, []byte("busy"))
		answered := visit(t, g, here)
		_, err := answered.Write([]byte("hello"))
		require.NoError(t, err)
		answered.listen()
		silent, trickling := visit(t, g, here).listen(), visit(t, g, here).listen()
		for range 11 {
			assert.Nil(t, visit(t, g, here).Stranger)
			time.Sleep(unansweredGrace / 10)
			_, err := trickling.far.Write([]byte{0})
			require.NoError(t, err)
			synctest.Wait()
		}
		for _, dawdler := range []visitor{silent, trickling} {
			require.NotNil(t, visit(t, g, here).Stranger)
			assert.Equal(t, "busy", <-dawdler.heard)
		}
		assert.Nil(t, visit(t, g, here).Stranger)
		time.Sleep(answeredGrace)
		require.NotNil(t, visit(t, g, here).Stranger)
		assert.Equal(t, "hello", <-answered.heard)
		synctest.Wait()
		assert.ErrorIs(t, answered.Leave(), net.ErrClosed)
	})
}

func TestOneSourceCannotHoldEveryPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(3, nil)
		oldest, _, newest := visit(t, g, "2001:db8::1"), visit(t, g, "2001:db8::2"), visit(t, g, "2001:db8::3")
		assert.Nil(t, visit(t, g, "2001:db8::4").Stranger)
		other := visit(t, g, "192.0.2.1")
		require.NotNil(t, other.Stranger)
		assert.True(t, newest.dropped())
		assert.Nil(t, visit(t, g, "2001:db8::5").Stranger)
		assert.False(t, oldest.dropped() || other.dropped())
	})
}

func TestOnlyAStrangersTimeAndBytesAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(0, nil)
		silent, talkative, admitted := visit(t, g, here), visit(t, g, here), visit(t, g, here)
		require.NoError(t, admitted.Leave())
		flood := func(v visitor) error {
			go func() { _, _ = v.far.Write(make([]byte, 2*maxBytes)) }()
			_, err := io.CopyN(io.Discard, v.Stranger, 2*maxBytes)
			return err
		}
		assert.ErrorIs(t, flood(talkative), errTooManyBytes)
		start := time.Now()
		_, err := silent.Read(make([]byte, 1))
		require.Error(t, err)
		assert.Equal(t, Timeout, time.Since(start))
		time.Sleep(time.Hour)
		assert.NoError(t, flood(admitted))
	})
}

func TestHandshakesTakeTurnsButNotWhileTheyWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := NewGate(0, nil)
		g.turns = make(chan struct{}, 1)
		computing, proceed := make(chan int, 3), make(chan struct{})
		visitors := []visitor{visit(t, g, here), visit(t, g, here), visit(t, g, here)}
		for i, v := range visitors {
			go v.Compute(func() {
				for _, err := v.Read(make([]byte, 1)); err == nil; _, err = v.Read(make([]byte, 1)) {
					computing <- i
					<-proceed
				}
			})
		}
		for _, v := range visitors[1:] {
			_, err := v.far.Write([]byte{0})
			require.NoError(t, err)
			synctest.Wait()
		}
		assert.Len(t, computing, 1)
		close(proceed)
		assert.Equal(t, []int{1, 2}, []int{<-computing, <-computing})
	})
}

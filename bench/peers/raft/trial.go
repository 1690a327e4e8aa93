package main

import (
	"math"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const (
	// An open loop holds back at this many unanswered messages, which bounds
	// memory and the final drain. The clock of those held back keeps running.
	openLoopWindow = 16384
	// sendGrace is how long after the window an open loop still sends what was due in it.
	sendGrace  = 250 * time.Millisecond
	maxLatency = time.Hour
)

type trial struct {
	payloadBytes, inFlight, rate int
	warmup, duration             time.Duration
}

type result struct {
	Messages int64         `json:"messages"`
	Elapsed  time.Duration `json:"elapsed_ns"`
	Latency  [][2]int64    `json:"latency"`
}

// measurement is a trial in progress. Times are offsets from start.
type measurement struct {
	trial
	conn  *connection
	start time.Time
	end   time.Duration

	// The sender takes a credit for each message, and passes the time from which
	// its latency counts to the receiver, who returns the credit.
	credits  chan struct{}
	awaited  chan time.Duration
	messages int64
	latency  *hdrhistogram.Histogram
}

func (t trial) run(conn *connection) (result, error) {
	window := t.inFlight
	if window == 0 {
		window = openLoopWindow
	}
	m := &measurement{
		trial:   t,
		conn:    conn,
		end:     t.warmup + t.duration,
		credits: make(chan struct{}, window),
		awaited: make(chan time.Duration, window),
		latency: hdrhistogram.New(1, int64(maxLatency), 3),
	}
	for range window {
		m.credits <- struct{}{}
	}
	m.start = time.Now()

	var sent int64
	var sendErr error
	go func() {
		defer close(m.awaited)
		sent, sendErr = m.sendAll()
	}()
	if err := m.receiveAll(); err != nil {
		return result{}, err
	}
	if sendErr != nil {
		return result{}, sendErr
	}
	if t.inFlight == 0 {
		m.recordUnsent(sent)
	}

	r := result{Messages: m.messages, Elapsed: t.duration}
	for _, bar := range m.latency.Distribution() {
		if bar.Count > 0 {
			r.Latency = append(r.Latency, [2]int64{bar.To, bar.Count})
		}
	}
	return r, nil
}

func (m *measurement) now() time.Duration { return time.Since(m.start) }

func (m *measurement) due(n int64) time.Duration {
	return time.Duration(math.Round(float64(n) * float64(time.Second) / float64(m.rate)))
}

func (m *measurement) inWindow(at time.Duration) bool { return at >= m.warmup && at < m.end }

func (m *measurement) sendAll() (sent int64, err error) {
	for {
		// Never wait with messages in the buffer.
		if len(m.credits) == 0 {
			if err := m.conn.out.Flush(); err != nil {
				return sent, err
			}
		}
		<-m.credits
		now := m.now()
		from := now
		if m.inFlight == 0 {
			from = m.due(sent)
		}
		if from >= m.end || now >= m.end+sendGrace {
			return sent, m.conn.out.Flush()
		}
		for ; now < from; now = m.now() {
			if err := m.conn.out.Flush(); err != nil {
				return sent, err
			}
			pause(from - m.now())
		}
		m.awaited <- from
		m.conn.send(m.payloadBytes)
		sent++
	}
}

func (m *measurement) receiveAll() error {
	for from := range m.awaited {
		if err := m.conn.receive(m.payloadBytes); err != nil {
			return err
		}
		now := m.now()
		m.credits <- struct{}{}
		if m.inWindow(now) {
			m.messages++
		}
		if m.inFlight > 0 && m.inWindow(now) || m.inFlight == 0 && m.inWindow(from) {
			m.record(now - from)
		}
	}
	return nil
}

// recordUnsent charges the messages that were never sent with their wait so
// far; leaving them out would hide exactly the worst latencies.
func (m *measurement) recordUnsent(first int64) {
	now := m.now()
	for n := first; m.due(n) < m.end; n++ {
		if m.inWindow(m.due(n)) {
			m.record(now - m.due(n))
		}
	}
}

func (m *measurement) record(latency time.Duration) {
	_ = m.latency.RecordValue(int64(min(latency, maxLatency))) // in range, so it cannot fail
}

// Package lookuptest has a DNS server and an address server on loopback, for tests.
package lookuptest

import (
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/dns/dnsmessage"
)

// Mode is how a server behaves.
type Mode int

// The modes.
const (
	Up Mode = iota
	// Failing answers SERVFAIL, or 503.
	Failing
	// Empty knows no name, or answers with no text.
	Empty
	// Silent never answers.
	Silent
)

// DNS answers from its own records, and asks no other server.
type DNS struct {
	// Address is for lookup.dns_server.
	Address string

	mu      sync.Mutex
	records map[string][]string
	mode    Mode
	asked   int
	toLose  int
}

// NewDNS starts a server that ends with the test.
func NewDNS(t testing.TB) *DNS {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	d := &DNS{Address: conn.LocalAddr().String(), records: map[string][]string{}}
	var serving sync.WaitGroup
	serving.Go(func() {
		for packet := make([]byte, 4096); ; {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			if answer := d.answer(packet[:n]); answer != nil {
				_, _ = conn.WriteTo(answer, from)
			}
		}
	})
	t.Cleanup(func() {
		_ = conn.Close()
		serving.Wait()
	})
	return d
}

// Set replaces a name's records: an IP address gives an A or AAAA record, and name:port an SRV record.
func (d *DNS) Set(name string, records ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.records[absolute(name)] = records
}

// SetMode holds for every name.
func (d *DNS) SetMode(mode Mode) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.mode = mode
}

// Lose has the next questions go unanswered.
func (d *DNS) Lose(questions int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.toLose = questions
}

// Asked counts the questions so far.
func (d *DNS) Asked() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.asked
}

func absolute(name string) string { return strings.ToLower(strings.TrimSuffix(name, ".")) + "." }

func (d *DNS) answer(packet []byte) []byte {
	var m dnsmessage.Message
	if m.Unpack(packet) != nil || len(m.Questions) != 1 {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.asked++
	if d.toLose > 0 {
		d.toLose--
		return nil
	}
	question := m.Questions[0]
	m.Response, m.Authoritative, m.Additionals = true, true, nil
	switch records := d.records[absolute(question.Name.String())]; {
	case d.mode == Silent:
		return nil
	case d.mode == Failing:
		m.RCode = dnsmessage.RCodeServerFailure
	case d.mode == Empty || len(records) == 0:
		m.RCode = dnsmessage.RCodeNameError
	default:
		for _, record := range records {
			if kind, body := resource(record); kind == question.Type {
				m.Answers = append(m.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}, Body: body})
			}
		}
	}
	answer, _ := m.Pack()
	return answer
}

func resource(record string) (dnsmessage.Type, dnsmessage.ResourceBody) {
	if ip, err := netip.ParseAddr(record); err == nil && ip.Is4() {
		return dnsmessage.TypeA, &dnsmessage.AResource{A: ip.As4()}
	} else if err == nil {
		return dnsmessage.TypeAAAA, &dnsmessage.AAAAResource{AAAA: ip.As16()}
	}
	host, port, _ := net.SplitHostPort(record)
	number, _ := strconv.ParseUint(port, 10, 16)
	return dnsmessage.TypeSRV, &dnsmessage.SRVResource{Target: dnsmessage.MustNewName(absolute(host)), Port: uint16(number)}
}

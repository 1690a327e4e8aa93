package peers

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// aeronSettings holds what depends on the machine, the layout or the sync level.
type aeronSettings struct {
	syncLevel int
	// threads and idle are a plan and an idle strategy, as aeron/Scheduler.java reads them.
	threads      string
	idle         string
	driverMode   string
	socketBytes  int
	peakInFlight []int
	// overrides come last on the JVM's command line, so they win.
	overrides []string
}

const (
	// The largest that UDP allows. Loopback does not fragment it, and a sender
	// never waits to fill it.
	aeronMTU     = 65504
	aeronLogTerm = "8m"
	// Fragments per poll. The default of 50 makes a thread that runs several
	// agents pay for a cycle of system calls every 50 messages.
	aeronFragments = 1024

	// A member's sender, receiver, archive, consensus module and service are each
	// busy with every message; the client has a sender, a receiver and itself.
	aeronBusyAgents = members*5 + 3
)

func chooseAeronSettings(sync bool, layout string, cores int) aeronSettings {
	s := aeronSettings{idle: "yield", driverMode: "INVOKER", socketBytes: socketBufferBytes(), peakInFlight: []int{4096, 16384}}
	if sync {
		s.syncLevel = 1
	}
	switch {
	case cores > aeronBusyAgents:
		s.driverMode, s.idle = "DEDICATED", "spin"
		s.threads = "client/" + perMember("archive.#/consensus.#/service.#")
	case cores >= 2*members+1:
		s.threads = "client,driver.client*/" + perMember("driver.#*,consensus.#*,service.#*/archive.#")
	case sync && layout == layoutSingle:
		// An archive blocks in its sync; with a thread each, the three syncs overlap.
		s.threads = "client,driver*,consensus*,service*/" + perMember("archive.#")
	case sync:
		s.threads = "client,driver*,consensus*,service*/archive"
	case layout == layoutSingle:
		s.threads = "client,driver.client*,driver.0*,consensus.0*,archive.0,service.0*/driver*,consensus*,archive,service*"
	default:
		// One thread a process. The leader sends its log before it writes it.
		s.threads = "client,driver*,consensus*,driver*,archive,consensus*,service*"
	}
	return s
}

// socketBufferBytes keeps within what Linux will grant: Aeron's window would
// otherwise outgrow the buffer, and it would spend its time resending.
func socketBufferBytes() int {
	size := 4 << 20
	for _, name := range []string{"rmem_max", "wmem_max"} {
		text, _ := os.ReadFile("/proc/sys/net/core/" + name) // absent on other systems
		if limit, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
			size = min(size, limit)
		}
	}
	return max(size, 2*aeronMTU)
}

// perMember repeats part of a plan with each member's id in place of "#".
func perMember(threads string) string {
	var all []string
	for id := range members {
		all = append(all, strings.ReplaceAll(threads, "#", fmt.Sprint(id)))
	}
	return strings.Join(all, "/")
}

func (s aeronSettings) jvmArguments() []string {
	args := []string{
		"--add-opens=java.base/jdk.internal.misc=ALL-UNNAMED",
		"--add-opens=java.base/java.util.zip=ALL-UNNAMED",
		"--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
		// Next to nothing is allocated, so the collector with the cheapest barriers wins.
		"-XX:+UseSerialGC", "-Xms256m", "-Xmx256m", "-XX:-UsePerfData",
	}
	for _, p := range s.properties() {
		args = append(args, fmt.Sprintf("-D%s=%v", p.name, p.value))
	}
	return slices.Concat(args, s.overrides)
}

type property struct {
	name  string
	value any
}

func (s aeronSettings) properties() []property {
	udp := fmt.Sprintf("aeron:udp?mtu=%d", aeronMTU)
	return []property{
		{"aeron.archive.file.sync.level", s.syncLevel},
		{"aeron.archive.catalog.file.sync.level", s.syncLevel},
		{"aeron.cluster.file.sync.level", s.syncLevel},

		{"bench.threads", s.threads},
		{"bench.idle", s.idle},
		{"aeron.threading.mode", s.driverMode},
		// These two apply only to a DEDICATED driver.
		{"aeron.sender.idle.strategy", "spin"},
		{"aeron.receiver.idle.strategy", "spin"},

		{"bench.burst", aeronFragments},
		{"aeron.cluster.ingress.fragment.limit", aeronFragments},
		{"aeron.cluster.log.fragment.limit", aeronFragments},
		{"aeron.archive.file.io.max.length", "4m"},

		{"aeron.cluster.log.channel", udp + "|term-length=" + aeronLogTerm},
		{"aeron.cluster.ingress.channel", udp},
		{"aeron.cluster.egress.channel", udp},
		{"aeron.term.buffer.length", "4m"},
		{"aeron.ipc.term.buffer.length", "1m"},
		{"aeron.socket.so_sndbuf", s.socketBytes},
		{"aeron.socket.so_rcvbuf", s.socketBytes},
		{"aeron.rcv.initial.window.length", s.socketBytes / 2},
		{"agrona.disable.bounds.checks", true},
		{"java.net.preferIPv4Stack", true},

		// These two only shorten the first election.
		{"aeron.cluster.appointed.leader.id", 0},
		{"aeron.cluster.election.status.interval", "20ms"},
		// The session must outlast any pause between trials, and the rest any stall.
		{"aeron.cluster.session.timeout", "86400s"},
		{"aeron.cluster.message.timeout", "60s"},
	}
}

func (s aeronSettings) String() string {
	text := fmt.Sprintf("Aeron Cluster %s; file sync level %d; %s driver; threads %s; idle %s; MTU %d; socket buffers %d KiB; log term %s; %d fragments per poll",
		aeronVersion, s.syncLevel, s.driverMode, s.threads, s.idle, aeronMTU, s.socketBytes>>10, aeronLogTerm, aeronFragments)
	if len(s.overrides) > 0 {
		text += "; overridden by " + strings.Join(s.overrides, " ")
	}
	return text
}

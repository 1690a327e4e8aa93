package lookup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/lookup/lookuptest"
	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

const (
	patience, tick = time.Minute, 2 * time.Millisecond
	warning        = "level=WARN"
	recovery       = "has recovered"
)

func watch(t *testing.T, s lockstep.Lookup, list ...string) (*Watcher, *testkit.Log) {
	require.NoError(t, Validate(s, "addresses", list))
	log := new(testkit.Log)
	w := Watch(s, list, log.Logger(slog.LevelInfo))
	t.Cleanup(w.Close)
	<-w.Looked()
	return w, log
}

func await(t *testing.T, w *Watcher, want ...string) {
	t.Helper()
	for deadline := time.After(patience); ; {
		changed := w.Changed()
		if slices.Equal(want, w.Addresses()) {
			return
		}
		select {
		case <-changed:
		case <-deadline:
			t.Fatalf("the list is %v and not %v: %v", w.Addresses(), want, w.Err())
		}
	}
}

func awaitFault(t *testing.T, w *Watcher, want string) {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Contains(fmt.Sprint(w.Err()), want) }, patience, tick)
}

func write(t *testing.T, path, text string) {
	require.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)))
}

// The interval is a day in the tests of files, so that only a notification can explain a change.
func TestAFileIsFollowedHoweverItIsReplaced(t *testing.T) {
	for name, save := range map[string]func(t *testing.T, dir, text string, version int){
		"in place": func(t *testing.T, dir, text string, _ int) { write(t, dir+"/members", text) },
		"by an editor's rename": func(t *testing.T, dir, text string, _ int) {
			write(t, dir+"/.members.swp", text)
			require.NoError(t, os.Rename(dir+"/.members.swp", dir+"/members"))
		},
		"as a ConfigMap is": func(t *testing.T, dir, text string, version int) {
			data := fmt.Sprint("..", version)
			write(t, filepath.Join(dir, data, "members"), text)
			require.NoError(t, errors.Join(os.Symlink(data, dir+"/..data_tmp"), os.Rename(dir+"/..data_tmp", dir+"/..data")))
			if version == 1 {
				require.NoError(t, os.Symlink("..data/members", dir+"/members"))
			}
		},
		"behind a link": func(t *testing.T, dir, text string, version int) {
			if write(t, dir+"/elsewhere/list", text); version == 1 {
				require.NoError(t, os.Symlink("elsewhere/list", dir+"/members"))
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			save(t, dir, "node1:7400\n", 1)
			w, _ := watch(t, lockstep.Lookup{File: dir + "/members", Interval: maxInterval})
			assert.Equal(t, []string{"node1:7400"}, w.Addresses())
			for version := 2; version <= 4; version++ {
				address := fmt.Sprintf("node%d:7400", version)
				save(t, dir, address+"\n", version)
				await(t, w, address)
			}
		})
	}
}

func TestAFileThatGoesBadKeepsItsLastGoodList(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "conf", "members")
	write(t, path, "node1:7400\nnode2:7400\n")
	w, log := watch(t, lockstep.Lookup{File: path, Interval: maxInterval}, "listed:7400")
	for _, c := range []struct{ text, fault string }{{"node1:7400\nnode2:74", "half-written"}, {"", "no address"}} {
		write(t, path, c.text)
		awaitFault(t, w, c.fault)
		assert.Equal(t, 1, log.Count(warning, c.fault))
	}
	require.NoError(t, os.RemoveAll(filepath.Dir(path)))
	awaitFault(t, w, "no such file")
	assert.Equal(t, []string{"node1:7400", "node2:7400"}, w.Addresses())

	write(t, path, "node3:7400\n")
	await(t, w, "node3:7400")
	assert.Equal(t, 1, log.Count(recovery))
	write(t, path, "node4:7400\n")
	await(t, w, "node4:7400")
}

func TestAThousandWatchersShareOneInotifyInstanceAndLeaveNothing(t *testing.T) {
	instances := func() (n int) {
		links, _ := filepath.Glob("/proc/self/fd/*")
		for _, link := range links {
			if target, _ := os.Readlink(link); target == "anon_inode:inotify" {
				n++
			}
		}
		return n
	}
	if _, err := os.Stat("/proc/self/fd"); err != nil {
		t.Skip("this system has no inotify")
	}
	path, log := filepath.Join(t.TempDir(), "members"), new(testkit.Log)
	write(t, path, "node1:7400\n")
	var all []*Watcher
	for range 1000 {
		all = append(all, Watch(lockstep.Lookup{File: path, Interval: maxInterval}, nil, log.Logger(slog.LevelInfo)))
	}
	for _, w := range all {
		await(t, w, "node1:7400")
	}
	assert.Equal(t, 1, instances())
	all[0].Close()
	write(t, path, "node2:7400\n")
	for _, w := range all[1:] {
		await(t, w, "node2:7400")
		w.Close()
	}
	assert.Zero(t, log.Count("level=WARN"), "no watch has failed")
	assert.Zero(t, instances())
	lookuptest.AwaitNoGoroutine(t, "fsnotify", "lookup.(*")
}

func TestDNSGivesAddressesAndSRVTargets(t *testing.T) {
	t.Parallel()
	dns := lookuptest.NewDNS(t)
	dns.Set("nodes.test", "127.0.0.2", "::1")
	dns.Set("_lockstep._tcp.test", "two.test:7402", "one.test:7401")
	hosts, _ := watch(t, lockstep.Lookup{DNS: "Nodes.test:7400", DNSServer: dns.Address, Interval: minInterval})
	services, _ := watch(t, lockstep.Lookup{DNS: "_lockstep._tcp.test", DNSServer: dns.Address, Interval: maxInterval})
	assert.Equal(t, []string{"127.0.0.2:7400", "[::1]:7400"}, hosts.Addresses())
	assert.Equal(t, []string{"one.test.:7401", "two.test.:7402"}, services.Addresses())

	dns.Set("nodes.test", "127.0.0.3")
	await(t, hosts, "127.0.0.3:7400")
	dns.Set("_lockstep._tcp.test", "three.test:7403")
	services.Refresh()
	await(t, services, "three.test.:7403")
}

func TestAnOutageOfAServerIsReportedOnceAndSoIsItsEnd(t *testing.T) {
	t.Parallel()
	dns, server := lookuptest.NewDNS(t), lookuptest.NewAddressServer(t, "127.0.0.2:7400")
	dns.Set("nodes.test", "127.0.0.2")
	for s, source := range map[lockstep.Lookup]interface {
		SetMode(lookuptest.Mode)
		Asked() int
	}{{DNS: "nodes.test:7400", DNSServer: dns.Address}: dns, {URL: server.URL}: server} {
		s.Interval = minInterval
		w, log := watch(t, s, "listed:7400")
		changed := w.Changed()
		for mode, fault := range map[lookuptest.Mode]string{lookuptest.Failing: "misbehaving|503", lookuptest.Empty: "no such host|no address"} {
			source.SetMode(mode)
			require.EventuallyWithT(t, func(t *assert.CollectT) { assert.Regexp(t, fault, w.Err()) }, patience, tick)
		}
		source.SetMode(lookuptest.Up)
		awaitFault(t, w, "<nil>")
		assert.Equal(t, 1, log.Count(warning, "last good list"))
		assert.Equal(t, 1, log.Count(recovery))
		assert.Equal(t, changed, w.Changed(), "the list never changed")
		assert.Equal(t, []string{"127.0.0.2:7400"}, w.Addresses())
	}
}

func TestAnAddressServersAnswerIsBounded(t *testing.T) {
	t.Parallel()
	for want, handler := range map[string]http.HandlerFunc{
		"bytes at most": func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, strings.Repeat("node1:7400\n", maxTextBytes))
		},
		"broke off": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "22")
			_, _ = io.WriteString(w, "node1:7400\n")
		},
		"302 Found": func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/other", http.StatusFound) },
		"EOF":       func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"no answer within 5s": func(w http.ResponseWriter, r *http.Request) {
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			server := httptest.NewServer(handler)
			t.Cleanup(server.Close)
			w, log := watch(t, lockstep.Lookup{URL: strings.Replace(server.URL, "//", "//me:secret@", 1) + "/?key=secret"})
			assert.ErrorContains(t, w.Err(), want)
			assert.Empty(t, w.Addresses())
			assert.Equal(t, 1, log.Count(warning))
			assert.Zero(t, log.Count("secret"))
		})
	}
}

func TestCloseEndsALookAtASilentServer(t *testing.T) {
	dns, server := lookuptest.NewDNS(t), lookuptest.NewAddressServer(t)
	dns.SetMode(lookuptest.Silent)
	server.SetMode(lookuptest.Silent)
	log := new(testkit.Log)
	names := Watch(lockstep.Lookup{DNS: "_lockstep._tcp.test", DNSServer: dns.Address}, nil, log.Logger(slog.LevelInfo))
	polled := Watch(lockstep.Lookup{URL: server.URL}, nil, log.Logger(slog.LevelInfo))
	require.Eventually(t, func() bool { return dns.Asked() > 0 && server.Asked() > 0 }, patience, tick)
	names.Close()
	polled.Close()
	assert.Zero(t, log.Count(warning))
	lookuptest.AwaitNoGoroutine(t, "lookup.(*", "net.(*Resolver)", "persistConn")
}

func TestAnExplicitChoiceWinsThenTheFileThenTheRest(t *testing.T) {
	t.Parallel()
	dns, server := lookuptest.NewDNS(t), lookuptest.NewAddressServer(t, "served:1")
	all := lockstep.Lookup{File: filepath.Join(t.TempDir(), "members"), DNS: "nodes.test:1", DNSServer: dns.Address, URL: server.URL, Interval: minInterval}
	server.SetMode(lookuptest.Failing)
	w, _ := watch(t, all, "listed:1")
	assert.Equal(t, []string{"listed:1"}, w.Addresses())
	server.SetMode(lookuptest.Up)
	await(t, w, "served:1")
	dns.Set("nodes.test", "127.0.0.2")
	await(t, w, "127.0.0.2:1")
	write(t, all.File, "filed:1\n")
	await(t, w, "filed:1")

	for source, want := range map[string]string{"": "filed:1", "File": "filed:1", "DNS": "127.0.0.2:1", "url": "served:1", "list": "listed:1"} {
		all.Source = source
		w, _ := watch(t, all, "listed:1")
		assert.Equal(t, []string{want}, w.Addresses())
	}
	all.Source, all.File = "file", all.File+".missing"
	w, _ = watch(t, all, "listed:1")
	assert.Empty(t, w.Addresses())
}

func TestANameThatFailsToResolveLeadsWhereItLedLast(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	dns := lookuptest.NewDNS(t)
	dns.Set("one.test", "127.0.0.1")
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	d := NewDialer(lockstep.Lookup{DNSServer: dns.Address}, 2*time.Second)
	for _, mode := range []lookuptest.Mode{lookuptest.Up, lookuptest.Failing, lookuptest.Empty, lookuptest.Silent} {
		dns.SetMode(mode)
		conn, err := d.DialContext(context.Background(), "tcp", "one.test:"+port)
		require.NoError(t, err)
		require.NoError(t, conn.Close())
	}
	dns.SetMode(lookuptest.Up)
	_, err = d.DialContext(context.Background(), "tcp", "two.test:"+port)
	assert.ErrorContains(t, err, "no such host")
}

func TestASilentServerDoesNotUseUpTheTimeOfEveryDial(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	dns := lookuptest.NewDNS(t)
	dns.Set("one.test", "127.0.0.1")
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	d := NewDialer(lockstep.Lookup{DNSServer: dns.Address}, time.Second)
	// Like a node that dials its peer, it allows no more time than the dialer does.
	reaches := func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		conn, err := d.DialContext(ctx, "tcp", "one.test:"+port)
		return err == nil && conn.Close() == nil
	}
	require.Eventually(t, reaches, 20*time.Second, time.Millisecond)
	dns.SetMode(lookuptest.Silent)
	require.Eventually(t, reaches, 20*time.Second, time.Millisecond)

	dns.SetMode(lookuptest.Up)
	require.NoError(t, listener.Close())
	asked := dns.Asked()
	assert.False(t, reaches())
	assert.Greater(t, dns.Asked(), asked, "the member may have moved")
}

func TestListenWaitsForItsOwnNameToResolve(t *testing.T) {
	t.Parallel()
	dns := lookuptest.NewDNS(t)
	d := NewDialer(lockstep.Lookup{DNSServer: dns.Address}, time.Second)
	impatient, cancel := context.WithTimeout(t.Context(), minRetry)
	defer cancel()
	_, err := d.Listen(impatient, "own.test.:0")
	assert.ErrorContains(t, err, "own.test. does not resolve")

	asked := dns.Asked()
	go func() {
		assert.Eventually(t, func() bool { return dns.Asked() >= asked+2 }, patience, tick)
		dns.Set("own.test", "::1", "127.0.0.1")
	}()
	listener, err := d.Listen(t.Context(), "own.test.:0")
	require.NoError(t, err)
	defer listener.Close()
	assert.Contains(t, listener.Addr().String(), "127.0.0.1:")
}

func TestBadSettingsAreNamed(t *testing.T) {
	for s, want := range map[lockstep.Lookup]string{
		{Source: "consul"}:           `lookup.source: "consul" is not one of file, dns, url, list`,
		{Source: "dns"}:              "lookup.dns is not set",
		{Source: "list", File: "f"}:  "seeds is empty",
		{DNS: "nodes.test:http"}:     "lookup.dns:",
		{DNS: "10.0.0.1"}:            "lookup.dns:",
		{URL: "registry.test/x"}:     "lookup.url:",
		{URL: "file:///members"}:     "lookup.url:",
		{DNSServer: "dns.test:53"}:   "lookup.dns_server:",
		{Interval: time.Millisecond}: "lookup.interval:",
	} {
		assert.ErrorContains(t, Validate(s, "seeds", nil), want)
	}
	assert.Equal(t, "[::1]:53", dnsServer(lockstep.Lookup{DNSServer: "::1"}))
	assert.Equal(t, []string{"a:1"}, Watch(lockstep.Lookup{}, []string{"a:1"}, slog.Default()).Addresses())
}

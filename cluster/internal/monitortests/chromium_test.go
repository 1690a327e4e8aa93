//go:build browser

package monitortests

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// chromium is one tab, driven by the DevTools protocol over a pipe.
type chromium struct {
	t        *testing.T
	commands *os.File
	pipe     *os.File
	answers  *bufio.Reader
	lastID   int
	session  string
	// events has the parameters of each that has come, by its method.
	events map[string][]string
}

func startChromium(t *testing.T) *chromium {
	path, err := exec.LookPath("chromium")
	require.NoError(t, err, "this test needs Chromium")
	args := []string{
		"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update",
		"--disable-sync", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*", "--remote-debugging-pipe",
		"--user-data-dir=" + t.TempDir(),
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	theirCommands, commands, err := os.Pipe()
	require.NoError(t, err)
	answers, theirAnswers, err := os.Pipe()
	require.NoError(t, err)
	process := exec.Command(path, args...)
	// Wait then also waits for its children, which write to the profile.
	process.ExtraFiles, process.Stderr, process.WaitDelay = []*os.File{theirCommands, theirAnswers}, t.Output(), patience
	require.NoError(t, process.Start())
	_, _ = theirCommands.Close(), theirAnswers.Close()
	t.Cleanup(func() {
		_, _ = commands.Close(), answers.Close() // it exits when its pipe does
		defer time.AfterFunc(patience, func() { _ = process.Process.Kill() }).Stop()
		_ = process.Wait()
	})

	c := &chromium{t: t, commands: commands, pipe: answers, answers: bufio.NewReader(answers), events: map[string][]string{}}
	var tab struct{ TargetID, SessionID string }
	c.call("Target.createTarget", object{"url": "about:blank"}, &tab)
	c.call("Target.attachToTarget", object{"targetId": tab.TargetID, "flatten": true}, &tab)
	c.session = tab.SessionID
	for _, domain := range []string{"Page", "Log", "Network"} {
		c.call(domain+".enable", nil, nil)
	}
	return c
}

type object = map[string]any

// receive returns the result of the last command, or nil for anything else.
func (c *chromium) receive() json.RawMessage {
	c.t.Helper()
	require.NoError(c.t, c.pipe.SetReadDeadline(time.Now().Add(2*patience)))
	text, err := c.answers.ReadBytes(0)
	require.NoError(c.t, err)
	var message struct {
		ID                    int
		Method                string
		Params, Result, Error json.RawMessage
	}
	require.NoError(c.t, json.Unmarshal(text[:len(text)-1], &message))
	require.Empty(c.t, string(message.Error))
	if message.ID != c.lastID {
		c.events[message.Method] = append(c.events[message.Method], string(message.Params))
	}
	return message.Result
}

func (c *chromium) call(method string, params object, into any) {
	c.t.Helper()
	c.lastID++
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Method  string `json:"method"`
		Params  object `json:"params,omitempty"`
		Session string `json:"sessionId,omitempty"`
	}{c.lastID, method, params, c.session})
	require.NoError(c.t, err)
	_, err = c.commands.Write(append(command, 0))
	require.NoError(c.t, err)
	var result json.RawMessage
	for result == nil {
		result = c.receive()
	}
	if into != nil {
		require.NoError(c.t, json.Unmarshal(result, into))
	}
}

func (c *chromium) awaitLoad(cause func()) {
	c.t.Helper()
	const loaded = "Page.loadEventFired"
	before := len(c.events[loaded])
	for cause(); len(c.events[loaded]) == before; {
		c.receive()
	}
}

func (c *chromium) open(url string) {
	c.t.Helper()
	c.awaitLoad(func() { c.call("Page.navigate", object{"url": url}, nil) })
}

func (c *chromium) resize(width int, scheme string) {
	c.t.Helper()
	c.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false}, nil)
	c.call("Emulation.setEmulatedMedia", object{"features": []object{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

// evaluate is the debugger's, and so is not held back by the page's policy.
func evaluate[T any](c *chromium, expression string) T {
	c.t.Helper()
	var answer struct {
		Result           struct{ Value T }
		ExceptionDetails json.RawMessage
	}
	c.call("Runtime.evaluate", object{"expression": expression, "returnByValue": true}, &answer)
	require.Empty(c.t, string(answer.ExceptionDetails))
	return answer.Result.Value
}

// texts is what the matching elements show, with single spaces.
func (c *chromium) texts(selector string) []string {
	c.t.Helper()
	texts := evaluate[[]string](c, `[...document.querySelectorAll("`+selector+`")].map(e => e.innerText)`)
	for i := range texts {
		texts[i] = strings.Join(strings.Fields(texts[i]), " ")
	}
	return texts
}

func (c *chromium) screenshot(dir, name string) {
	c.t.Helper()
	size := evaluate[[2]int](c, "[innerWidth, document.documentElement.scrollHeight]")
	var shot struct{ Data []byte }
	c.call("Page.captureScreenshot", object{"captureBeyondViewport": true, "clip": object{"x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1}}, &shot)
	require.NoError(c.t, os.WriteFile(filepath.Join(dir, name+".png"), shot.Data, 0o600))
}

package lookup

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

func TestAMemberFileMeansTheSameHoweverItWasTypedOrSaved(t *testing.T) {
	const clean = "node1.example:7400\n10.0.0.2:7400\n[fd00::3]:7400\n"
	utf16 := func(order unicode.Endianness) string {
		text, err := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(clean)
		require.NoError(t, err)
		return text
	}
	for name, text := range map[string]string{
		"clean":         clean,
		"CRLF":          strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":            strings.ReplaceAll(clean, "\n", "\r"),
		"no last end":   strings.TrimSpace(clean),
		"BOM":           "\ufeff" + clean,
		"UTF-16LE":      utf16(unicode.LittleEndian),
		"UTF-16BE":      utf16(unicode.BigEndian),
		"upper case":    strings.ToUpper(clean),
		"one line":      "node1.example:7400, 10.0.0.2:7400;\t[fd00::3]:7400",
		"empty rows":    "\n ,,\nnode1.example:7400\u00a0\n;\n10.0.0.2:7400\n\n[fd00:0::3]:07400\n\n",
		"twice":         clean + clean,
		"comments":      "# Z\xfcrich\n// old:7400\nnode1.example:7400 # was old:7400\n10.0.0.2:7400 // rack 2\n[fd00::3]:7400\n#10.0.0.4:7400",
		"title":         "Members of equities\nExported 2026-01-05 12:30:00\n=======\n\nAddress\n" + clean,
		"title's words": "Address list\nnode1.example:7400 10.0.0.2:7400 [fd00::3]:7400\n",
		"quotes":        "\"node1.example:7400\"\n'10.0.0.2:7400'\n“[fd00::3]:7400”\n",
		"YAML":          "---\naddresses:\n  - node1.example:7400\n  - 10.0.0.2:7400\n  - \"[fd00::3]:7400\"\n",
		"JSON":          `["node1.example:7400", "10.0.0.2:7400", "[fd00::3]:7400"]`,
		"table":         "Members,,\nnote,Peer Address,Client Address\n\"a, #1\",node1.example:7500,node1.example:7400\n,10.0.0.2:7500,10.0.0.2:7400\n,,[fd00::3]:7400\n",
		"host and port": "sep=;\nHost;Port\nnode1.example;7400\n10.0.0.2;7400\nfd00::3;7400\n",
		"port first":    "port,host,note\n7400,node1.example,new\n7400,10.0.0.2,\n7400,fd00::3,\n",
		"aligned":       "id  address\n1   node1.example:7400\n2   10.0.0.2:7400\n3   [fd00::3]:7400\n",
	} {
		got, err := parse([]byte(text), nil)
		assert.NoError(t, err, name)
		assert.Equal(t, []string{"10.0.0.2:7400", "[fd00::3]:7400", "node1.example:7400"}, got, name)
	}
}

func TestABadMemberFileIsRefusedWithItsCause(t *testing.T) {
	var crowd string
	for i := range MaxAddresses + 1 {
		crowd += fmt.Sprintf("node%d:7400\n", i)
	}
	for text, want := range map[string]string{
		"":                                   "it has no address",
		"# none\nMembers\n":                  "it has no address",
		"<html><p>Sign in</p></html>":        "it has no address",
		"node1\nnode2:7400\n":                `line 1: "node1" has no port`,
		"10.0.0.1 7400\nnode2:7400\n":        `line 1: "10.0.0.1" has no port`,
		"node1: 7400\nnode2:7400\n":          `line 1: the port of "node1:"`,
		"node1:74OO\nnode2:7400\n":           `line 1: the port of "node1:74OO"`,
		"node1:port\nnode2:7400\n":           `line 1: the port of "node1:port"`,
		"node1:7400\r\n\r\nnode2:74000\r\n":  `line 3: the port of "node2:74000"`,
		"fd00::1\nnode2:7400\n":              `line 1: "fd00::1" has no port`,
		"10.0.1:7400\nnode2:7400\n":          `line 1: "10.0.1:7400" is not an address`,
		"http://node1:7400\nnode2:7400\n":    `line 1: "http://node1:7400" is not an address`,
		"0.0.0.0:7400\n":                     "not one to connect to",
		"address\nto come\nnode2:7400\n":     `line 2: "to" is not an address`,
		"id,address\n1,tbd\n2,node2:7400\n":  `line 2: "tbd" is not an address`,
		"node1:7400\nspare\n":                `line 2: "spare" is not an address`,
		"node1:7400\n\x1b[2Jnode2:7400\n":    `line 2: "\x1b[2Jnode2:7400"`,
		"id,address\n1,node1:7400\n2,\n":     "line 3: \"2,\" has nothing in column 2",
		"node1:7400\nnode2:74":               `line 2: "node2:74" seems half-written`,
		"node1:7400\n\x00\x00\x00":           "zero bytes",
		`["node1:7400", "no`:                 "JSON",
		crowd:                                "64 at most",
		strings.Repeat("\n", maxTextBytes+1): "65536 bytes at most",
	} {
		_, err := parse([]byte(text), nil)
		assert.ErrorContains(t, err, want)
	}
}

func TestAFileThatIsCutAnywhereGivesNoAddressThatTheWholeLacks(t *testing.T) {
	const whole = "Members\n10.0.0.11:7401\nnode2.example:7402 # two\n[fd00::3]:7403\n"
	before, err := parse([]byte(whole), nil)
	require.NoError(t, err)
	for i := range whole {
		got, _ := parse([]byte(whole[:i]), before)
		assert.Subset(t, before, got, "%q", whole[:i])
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte("Members\nid,host,port\n1,node1,7400\n"))
	f.Add([]byte("node1:7400; [::1]:7400 # two"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if list, err := parse(text, nil); err == nil {
			again, err := parse([]byte(strings.Join(list, "\n")+"\n"), nil)
			require.NoError(t, err)
			require.Equal(t, list, again)
		}
	})
}

// Package settings loads a YAML file and environment variables into a config struct, and names the source of
// whatever is wrong.
package settings

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"
)

// maxFileBytes is far above any real config.
const maxFileBytes = 1 << 20

// Error is a bad value. Key is its path in the file, such as "members[1].id".
type Error struct {
	Key, Problem string
}

func (e *Error) Error() string { return e.Key + ": " + e.Problem }

// Bad returns an Error.
func Bad(key, format string, args ...any) error {
	return &Error{Key: key, Problem: fmt.Sprintf(format, args...)}
}

// CheckAddress returns the host of a host:port, or an Error.
func CheckAddress(key, address string) (host string, err error) {
	host, port, err := net.SplitHostPort(address)
	if n, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil || n == 0 || host == "" {
		return "", Bad(key, "%q is not an address such as 127.0.0.1:7401", address)
	}
	return host, nil
}

// Load fills the struct that into points to, by its yaml tags, and then calls validate. Keys may be in
// any letter case. An integer whose key ends in "_bytes" may have a unit, as in 64MiB.
func Load(path string, into any, validate func() error) error {
	l := loader{lines: map[string]int{}}
	if err := l.readFile(path, into); err != nil {
		return err
	}
	return l.locate(path, validate())
}

func (l *loader) readFile(path string, into any) error {
	root, err := parse(path)
	if err != nil {
		return err
	}
	return l.locate(path, l.decode(root, reflect.ValueOf(into).Elem(), ""))
}

// locate adds to an error the line or the variable that set the bad value. For a missing key, it gives the nearest enclosing one.
func (l *loader) locate(path string, err error) error {
	if bad, ok := errors.AsType[*Error](err); ok {
		for key := bad.Key; key != ""; key = key[:max(strings.LastIndexAny(key, ".["), 0)] {
			if variable, found := l.variables[key]; found {
				return fmt.Errorf("%s: %w", variable, err)
			} else if line, found := l.lines[key]; found {
				return fmt.Errorf("%s: line %d: %w", path, line, err)
			}
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func parse(path string) (*yaml.Node, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s: a config file may have %d bytes at most", path, maxFileBytes)
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, fmt.Errorf("%s: the file has no settings", path)
		case errors.Is(err, io.EOF):
			return root, nil
		case err != nil:
			return nil, fmt.Errorf("%s: %s", path, strings.TrimPrefix(err.Error(), "yaml: "))
		case document.Content[0].Tag == "!!null":
		case root != nil:
			return nil, fmt.Errorf("%s: line %d: a second YAML document; the file must have one", path, document.Line)
		default:
			root = document.Content[0]
		}
	}
}

type loader struct {
	// Each key that is set has the line of the file or the variable that set it.
	lines     map[string]int
	variables map[string]string
}

func (l *loader) decode(node *yaml.Node, into reflect.Value, key string) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	switch {
	case node.Tag == "!!null":
		return nil
	case into.Kind() == reflect.Struct:
		return l.decodeStruct(node, into, key)
	case into.Kind() != reflect.Slice:
		return decodeScalar(node, into, key)
	case node.Kind != yaml.SequenceNode:
		return Bad(key, "expected a list")
	}
	into.Set(reflect.MakeSlice(into.Type(), len(node.Content), len(node.Content)))
	for i, item := range node.Content {
		itemKey := fmt.Sprintf("%s[%d]", key, i)
		l.lines[itemKey] = item.Line
		if err := l.decode(item, into.Index(i), itemKey); err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) decodeStruct(node *yaml.Node, into reflect.Value, prefix string) error {
	fields := fieldsOf(into)
	known := strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
	if node.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: expected \"key: value\" lines, with keys from: %s", node.Line, known)
	}
	for pair := range slices.Chunk(node.Content, 2) {
		name := strings.ToLower(pair[0].Value)
		key := strings.TrimPrefix(prefix+"."+name, ".")
		if _, isField := fields[name]; !isField {
			return fmt.Errorf("line %d: unknown key %q; the keys here are: %s", pair[0].Line, pair[0].Value, known)
		}
		if line, seen := l.lines[key]; seen {
			return fmt.Errorf("line %d: %s is already set on line %d", pair[0].Line, key, line)
		}
		l.lines[key] = pair[0].Line
		if err := l.decode(pair[1], fields[name], key); err != nil {
			return err
		}
	}
	return nil
}

func fieldsOf(record reflect.Value) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	for field, value := range record.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); name != "-" {
			fields[name] = value
		}
	}
	return fields
}

func decodeScalar(node *yaml.Node, into reflect.Value, key string) error {
	var err error
	var expected string
	switch {
	case into.Type() == reflect.TypeFor[time.Duration]():
		var d time.Duration
		d, err = time.ParseDuration(node.Value)
		expected = "a duration such as 300ms or 30s"
		into.SetInt(int64(d))
	case strings.HasSuffix(key, "_bytes"):
		var n uint64
		n, err = humanize.ParseBytes(node.Value)
		expected = "a size such as 65536 or 1.5MiB"
		// The parser drops commas, and would read the 1,5GiB of much of the world as 15GiB.
		if n > math.MaxInt64 || strings.Contains(node.Value, ",") {
			err = strconv.ErrRange
		}
		into.SetInt(int64(n))
	case into.CanInt() || into.CanUint():
		// YAML's own rules would read 010 as 8 and 1.5 as 1.
		var n uint64
		n, err = strconv.ParseUint(node.Value, 10, 63)
		expected = "a whole number, 0 or above"
		into.Set(reflect.ValueOf(n).Convert(into.Type()))
	case into.Kind() == reflect.Bool:
		err, expected = node.Decode(into.Addr().Interface()), "true or false"
	default:
		err, expected = node.Decode(into.Addr().Interface()), "text"
	}
	if node.Kind != yaml.ScalarNode {
		return Bad(key, "expected %s, not a list or a map", expected)
	}
	if err != nil {
		return Bad(key, "%q is not %s", node.Value, expected)
	}
	return nil
}

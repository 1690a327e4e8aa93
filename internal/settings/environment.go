package settings

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// serviceLink matches what Kubernetes adds to the name of each Service to make variables of its own.
var serviceLink = regexp.MustCompile(`(^|_)(SERVICE_HOST|SERVICE_PORT|PORT)(_|$)`)

// LoadWithEnvironment is Load, with variables in place of the file's values. The variable for a key is the
// prefix and then the key's path, in capitals and joined by underscores. One that is empty counts as not set.
// With no path, there is no file.
func LoadWithEnvironment(path, prefix string, into any, validate func() error) error {
	l := loader{lines: map[string]int{}, variables: map[string]string{}}
	if path != "" {
		if err := l.readFile(path, into); err != nil {
			return err
		}
	}
	known := map[string]setting{}
	listSettings(reflect.ValueOf(into).Elem(), "", known)
	for _, pair := range slices.Sorted(slices.Values(os.Environ())) {
		variable, text, _ := strings.Cut(pair, "=")
		name, ours := strings.CutPrefix(variable, prefix)
		s, isKnown := known[name]
		text = strings.TrimSpace(text)
		switch {
		case !ours || text == "" || (!isKnown && serviceLink.MatchString(name)):
		case !isKnown:
			return fmt.Errorf("%q is no setting; after %s may come: %s", variable, prefix, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		default:
			if err := s.set(text); err != nil {
				return fmt.Errorf("%s: %w", variable, err)
			}
			l.variables[s.key] = variable
			maps.DeleteFunc(l.lines, func(key string, _ int) bool { return strings.HasPrefix(key, s.key+"[") })
		}
	}
	if path == "" {
		path = prefix + "*"
		if len(l.variables) == 0 {
			return fmt.Errorf("no config file was given, and no %s variable is set", path)
		}
	}
	return l.locate(path, validate())
}

// setting is a scalar or a list.
type setting struct {
	key   string
	value reflect.Value
}

func listSettings(record reflect.Value, prefix string, into map[string]setting) {
	for name, value := range fieldsOf(record) {
		if key := prefix + name; value.Kind() == reflect.Struct {
			listSettings(value, key+".", into)
		} else {
			into[strings.ToUpper(strings.ReplaceAll(key, ".", "_"))] = setting{key, value}
		}
	}
}

func (s setting) set(text string) (err error) {
	// A path in a file starts from the file's directory, and one in a variable from the working directory.
	if s.key == "dir" || strings.HasSuffix(s.key, "file") {
		if text, err = filepath.Abs(text); err != nil {
			return err
		}
	}
	node := scalar(text)
	switch {
	case s.value.Kind() == reflect.Bool:
		node.Tag, node.Value = "", strings.ToLower(text)
	case s.value.Kind() != reflect.Slice:
	case s.value.Type().Elem().Kind() == reflect.Struct || (text[0] == '[' && text[len(text)-1] == ']'):
		var document yaml.Node
		if err := yaml.Unmarshal([]byte(text), &document); err != nil || len(document.Content) == 0 {
			return Bad(s.key, "expected a YAML list")
		}
		node = document.Content[0]
	default:
		node = &yaml.Node{Kind: yaml.SequenceNode}
		for item := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " ")) {
			node.Content = append(node.Content, scalar(item))
		}
	}
	return (&loader{lines: map[string]int{}}).decode(node, s.value, s.key)
}

func scalar(text string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
}

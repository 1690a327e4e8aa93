package service

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/lockstep-rsm/lockstep/internal/control"
)

const (
	// lineOverhead and attrOverhead are about the memory that these take apart from their text.
	lineOverhead, attrOverhead = 512, 48
	// maxGroupDepth ends a LogValuer that contains itself.
	maxGroupDepth = 16
)

func (r *replica) Logger() *slog.Logger {
	o := &r.observation
	if o.logger == nil {
		o.logger = slog.New(&lineHandler{replica: r, groups: []lineGroup{{}}})
		o.observer.LoggerTaken()
	}
	return o.logger
}

// lineHandler copies each line that this node is to write, and hands it to the observer. It applies With and WithGroup
// itself, so that the position stays outside every group, and so that none of the embedder's code runs in a hook.
type lineHandler struct {
	replica *replica
	// groups are those that are open, from the line itself, which has no name, inwards.
	groups []lineGroup
	// bytes is the size of the groups, which each queued line keeps alive.
	bytes int
}

type lineGroup struct {
	name  string
	attrs []slog.Attr
}

func (h *lineHandler) Enabled(_ context.Context, level slog.Level) bool {
	return h.replica.observation.logs(level, h.replica.position)
}

func (h *lineHandler) WithGroup(name string) slog.Handler {
	if name == "" {
		return h
	}
	copier := attrCopier{h.bytes}
	groups := append(slices.Clip(h.groups), lineGroup{name: copier.text(name)})
	return &lineHandler{h.replica, groups, copier.bytes}
}

func (h *lineHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	groups, copier := slices.Clone(h.groups), attrCopier{h.bytes}
	inner := &groups[len(groups)-1]
	inner.attrs = slices.Concat(inner.attrs, copier.attrs(attrs, 0))
	return &lineHandler{h.replica, groups, copier.bytes}
}

func (h *lineHandler) Handle(ctx context.Context, record slog.Record) error {
	r := h.replica
	if !h.Enabled(ctx, record.Level) {
		return nil // a handler that wraps this one need not have asked
	}
	copier := attrCopier{h.bytes}
	line := control.Line{Record: slog.NewRecord(record.Time, record.Level, copier.text(oneLine(record.Message)), record.PC)}
	line.Record.AddAttrs(slog.Uint64("position", uint64(r.position.Entry)))
	if r.observation.replicated {
		line.Call = r.position
		line.Record.AddAttrs(slog.Uint64("call", uint64(r.position.Index)))
	}
	if r.time != 0 {
		line.Record.AddAttrs(slog.Time("cluster_time", r.Time()))
	}
	attrs := make([]slog.Attr, 0, record.NumAttrs())
	for attr := range record.Attrs {
		attrs = append(attrs, copier.attr(attr, 0))
	}
	for _, group := range slices.Backward(h.groups) {
		attrs = append(slices.Clip(group.attrs), attrs...)
		if group.name != "" {
			attrs = []slog.Attr{slog.GroupAttrs(group.name, attrs...)}
		}
	}
	line.Record.AddAttrs(attrs...)
	line.Bytes = lineOverhead + copier.bytes
	r.observation.observer.Log(ctx, line)
	return nil
}

// oneLine quotes a message that could forge a line or steer a terminal, since the handler of slog.Default does not.
func oneLine(message string) string {
	if strings.ContainsFunc(message, func(r rune) bool { return r == utf8.RuneError || !unicode.IsGraphic(r) }) {
		return strconv.Quote(message)
	}
	return message
}

// attrCopier makes attributes that can be written later, on another goroutine. The service's own may point into its
// state, or into a borrowed message: even a string may, if a decoder has made it with package unsafe.
type attrCopier struct{ bytes int }

func (c *attrCopier) attrs(attrs []slog.Attr, depth int) []slog.Attr {
	copied := make([]slog.Attr, len(attrs))
	for i, attr := range attrs {
		copied[i] = c.attr(attr, depth)
	}
	return copied
}

func (c *attrCopier) attr(attr slog.Attr, depth int) slog.Attr {
	c.bytes += attrOverhead
	return slog.Attr{Key: c.text(attr.Key), Value: c.value(attr.Value.Resolve(), depth)}
}

func (c *attrCopier) value(v slog.Value, depth int) slog.Value {
	switch kind := v.Kind(); {
	case kind == slog.KindString:
		return slog.StringValue(c.text(v.String()))
	case kind == slog.KindGroup && depth == maxGroupDepth:
		return slog.StringValue("...")
	case kind == slog.KindGroup:
		return slog.GroupValue(c.attrs(v.Group(), depth+1)...)
	case kind != slog.KindAny || v.Any() == nil:
		return v
	}
	switch value := v.Any().(type) {
	case *ClientSession:
		if value != nil { // its fields are not the service's to show, and include its token's hash
			return c.value(slog.GroupValue(slog.Any("id", value.ID()), slog.String("name", value.Name()), slog.String("principal", value.Principal())), depth)
		}
	case error, fmt.Stringer:
	default:
		// Numbers and bytes keep their kind under a named type, such as a SessionID or a price.
		switch plain := reflect.ValueOf(value); {
		case plain.CanInt():
			return slog.Int64Value(plain.Int())
		case plain.CanUint():
			return slog.Uint64Value(plain.Uint())
		case plain.CanFloat():
			return slog.Float64Value(plain.Float())
		case plain.Kind() == reflect.Slice && plain.Type().Elem() == reflect.TypeFor[byte]():
			c.bytes += plain.Len()
			return slog.AnyValue(bytes.Clone(plain.Bytes()))
		}
	}
	return slog.StringValue(c.text(fmt.Sprintf("%+v", v.Any())))
}

func (c *attrCopier) text(s string) string {
	c.bytes += len(s)
	return strings.Clone(s)
}

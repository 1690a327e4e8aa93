package service

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"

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
	return &lineHandler{h.replica, append(slices.Clip(h.groups), lineGroup{name: name})}
}

func (h *lineHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	groups := slices.Clone(h.groups)
	inner := &groups[len(groups)-1]
	inner.attrs = slices.Concat(inner.attrs, new(attrCopier).attrs(attrs, 0))
	return &lineHandler{h.replica, groups}
}

func (h *lineHandler) Handle(ctx context.Context, record slog.Record) error {
	r := h.replica
	if !h.Enabled(ctx, record.Level) {
		return nil // a handler that wraps this one need not have asked
	}
	line := control.Line{Record: slog.NewRecord(record.Time, record.Level, strings.Clone(record.Message), record.PC)}
	line.Record.AddAttrs(slog.Uint64("position", uint64(r.position.Entry)))
	if r.observation.replicated {
		line.Call = r.position
		line.Record.AddAttrs(slog.Uint64("call", uint64(r.position.Index)))
	}
	if r.time != 0 {
		line.Record.AddAttrs(slog.Time("cluster_time", r.Time()))
	}
	var copier attrCopier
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
	line.Bytes = lineOverhead + len(record.Message) + copier.bytes
	r.observation.observer.Log(ctx, line)
	return nil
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
	case []byte:
		c.bytes += len(value)
		return slog.AnyValue(bytes.Clone(value))
	case error, fmt.Stringer:
	default:
		// A number of a named type, such as a SessionID or a price, stays a number.
		switch number := reflect.ValueOf(value); {
		case number.CanInt():
			return slog.Int64Value(number.Int())
		case number.CanUint():
			return slog.Uint64Value(number.Uint())
		case number.CanFloat():
			return slog.Float64Value(number.Float())
		}
	}
	return slog.StringValue(c.text(fmt.Sprintf("%+v", v.Any())))
}

func (c *attrCopier) text(s string) string {
	c.bytes += len(s)
	return strings.Clone(s)
}

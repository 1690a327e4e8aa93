package web

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"net/http"
	"time"
)

// response is an http.ResponseWriter in memory, so that a slow caller holds up no page.
type response struct {
	bytes.Buffer
	status int
	header http.Header
}

// newResponse lets a browser load and run nothing, and no other site embed it.
func newResponse(status int) *response {
	r := &response{status: status, header: http.Header{}}
	return r.with("Content-Security-Policy", Policy).with("X-Content-Type-Options", "nosniff").
		with("Cross-Origin-Resource-Policy", "same-origin").with("Referrer-Policy", "no-referrer").with("Cache-Control", "no-store")
}

// Policy is every answer's Content-Security-Policy. A page may add to it.
const Policy = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

func text(status int, line string) *response {
	r := newResponse(status).with("Content-Type", "text/plain; charset=utf-8")
	r.WriteString(line + "\n")
	return r
}

func (r *response) with(name, value string) *response {
	r.header.Set(name, value)
	return r
}

func (r *response) Header() http.Header    { return r.header }
func (r *response) WriteHeader(status int) { r.status = status }

// send takes a nil request if there was none that could be read.
func (r *response) send(conn net.Conn, request *http.Request) error {
	if err := conn.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	out := bufio.NewWriter(conn)
	answer := http.Response{
		StatusCode: r.status, ProtoMajor: 1, ProtoMinor: 1, Request: request, Close: true,
		Header: r.header, ContentLength: int64(r.Len()), Body: io.NopCloser(r),
	}
	if err := answer.Write(out); err != nil {
		return err
	}
	return out.Flush()
}

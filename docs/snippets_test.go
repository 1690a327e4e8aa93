package docs_test

// This file holds the pages' Go blocks that are not from an example, so that the compiler checks them. Nothing calls them.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/cluster/locator"
	"github.com/lockstep-rsm/lockstep/service"
)

type shop struct {
	idle
	cluster service.Cluster
	orders  map[uint64]int
	fee     int
	prices  func() []byte
	cancel  func(id uint64)
}

type sso struct {
	verify func(ctx context.Context, token string) (name string, err error)
}

var (
	_ service.ClusteredService = &shop{}
	_ cluster.Authenticator    = sso{}
	_                          = (*shop).discount
)

type replyStore interface {
	LastReply() uint64
	Incarnation() client.Incarnation
	Save(replies []client.Reply, last uint64, incarnation client.Incarnation)
}

type eventStore interface {
	Cursor() client.Cursor
	Add(payload []byte)
	Commit(after client.Cursor)
}

func (s *shop) OnQuery(service.Query) (service.Answer, error) {
	return service.Answer{Payload: s.prices(), Streams: []string{"prices"}}, nil
}

func (s *shop) AppVersions() (oldest, newest uint32) { return 1, 2 }

func (s *shop) discount() int {
	if s.cluster.AppVersion() >= 2 {
		return 3
	}
	return 5
}

func (s *shop) OnConfigCheck(c service.ConfigChange) (err error) {
	if c.Name == "fee" && !c.Deleted {
		_, err = strconv.Atoi(c.Text)
	}
	return err
}

func (s *shop) OnConfigChange(service.ConfigChange) {
	fee, _ := s.cluster.Config("fee")
	s.fee, _ = strconv.Atoi(fee.Text)
}

func (s sso) Authenticate(ctx context.Context, c cluster.Credentials) (cluster.Principal, error) {
	if c.Known.Name != "" {
		return c.Known, nil // a Lockstep certificate, or a listed token
	}
	name, err := s.verify(ctx, string(c.Token))
	return cluster.Principal{Name: name}, err
}

func _(t *testing.T, newService func() service.ClusteredService) {
	c := clustertest.Start(t, newService, clustertest.Options{}) // three nodes
	session := c.Dial()
	c.Stop(c.Leader()) // the session carries on with the next leader
	c.Restart(c.Members()...)
	c.Partition(c.Leader())
	c.Heal()
	c.Sync() // waits for the members to catch up
	c.Add()  // see also AddNonVoter, Remove and Replace
	_ = session
}

func _(s *shop) {
	for _, id := range slices.Sorted(maps.Keys(s.orders)) {
		s.cancel(id)
	}
}

func _(began time.Time) {
	//lockstep:ignore the duration is only logged
	slog.Debug("matched", "took", time.Since(began))
}

func _(ctx context.Context, config client.Config, order []byte) error {
	session, err := client.Dial(ctx, config)
	if err != nil {
		return err
	}
	replies, err := session.Call(ctx, order)
	_ = replies
	return err
}

func _(ctx context.Context, config client.Config, store replyStore, sendFrom func(*client.Session, uint64)) error {
	config.Session = client.SessionConfig{
		Name: "gateway-1", ManualAcks: true,
		FirstReply: store.LastReply() + 1, Incarnation: store.Incarnation(),
	}
	session, err := client.Dial(ctx, config)
	if err != nil {
		return err
	}
	go sendFrom(session, session.Applied()+1)

	var replies []client.Reply
	for {
		if replies, err = session.ReceiveBatch(ctx, replies); err != nil {
			return err
		}
		last := replies[len(replies)-1].Number
		store.Save(replies, last, session.Incarnation()) // one durable write
		if err := session.Ack(last); err != nil {
			return err
		}
	}
}

func _(ctx context.Context, config client.Config, request []byte) error {
	reader, err := client.NewReader(config)
	if err != nil {
		return err
	}
	defer reader.Close()
	answer, err := reader.Query(ctx, request)
	_ = answer
	return err
}

func _(s *shop, event []byte) error {
	err := s.cluster.Publish("trades/AAPL", event)
	return err
}

func _(ctx context.Context, config client.Config, store eventStore) error {
	events, err := client.Subscribe(ctx, config, "trades/AAPL", store.Cursor())
	if err != nil {
		return err
	}
	defer events.Close()
	for {
		event, err := events.Receive(ctx)
		if err != nil {
			return err
		}
		store.Add(event.Payload)
		if event.Last {
			store.Commit(event.Cursor)
		}
	}
}

func _(ctx context.Context, config client.Config, apply func(client.ConfigUpdate) error) error {
	w, err := client.WatchConfig(ctx, config, client.WatchOptions{Name: "gateway-1"}, "band/*", "halt/AAPL")
	if err != nil {
		return err
	}
	defer w.Close()
	for {
		update, err := w.Receive(ctx)
		if errors.Is(err, client.ErrUnavailable) {
			continue // your values may be stale; the watch keeps trying
		} else if err != nil {
			return err
		}
		if err := apply(update); err != nil {
			w.Nack(err)
		} else {
			w.Ack()
		}
	}
}

func _(config *cluster.Config) {
	var ahead atomic.Int64
	config.Clock = func() time.Time { return time.Now().Add(time.Duration(ahead.Load())) }
}

func _(ctx context.Context, newService func() service.ClusteredService) error {
	result, err := cluster.Replay(ctx, cluster.ReplayOptions{Dir: "demo/node-1"}, newService)
	fmt.Print(result)
	return err
}

func _(config *client.Config) {
	config.Listener = func(n client.Notice) { slog.Info("lockstep", "what", n.Kind, "address", n.Address) }
}

func _(config *cluster.Config, gatewayFor func(principal string) string) {
	config.Handlers = map[string]locator.Handler{
		"gateway": {Public: true, Serve: func(_ context.Context, r locator.Request) (any, error) {
			return gatewayFor(r.Principal.Name), nil
		}},
	}
}

func _(config *client.Config) {
	config.Dial = func(ctx context.Context, address string) (net.Conn, error) {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(10, 0, 0, 7)}}
		return dialer.DialContext(ctx, "tcp", address)
	}
}

package engine_test

import (
	"bytes"
	"context"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster"
	"github.com/lockstep-rsm/lockstep/cluster/client"
	"github.com/lockstep-rsm/lockstep/cluster/clustertest"
	"github.com/lockstep-rsm/lockstep/examples/exchange/engine"
	"github.com/lockstep-rsm/lockstep/examples/exchange/trading"
	"github.com/lockstep-rsm/lockstep/examples/exchange/venue"
	"github.com/lockstep-rsm/lockstep/examples/exchange/wire"
)

func startOne(t *testing.T) *clustertest.Cluster {
	t.Parallel()
	return clustertest.Start(t, engine.New, clustertest.Options{Nodes: 1})
}

func TestALongSweepIsSplitOverRepliesAndItsMakerIsTold(t *testing.T) {
	const fills = 5000
	c := startOne(t)
	maker, taker := dial(t, c.ClientConfig()), dial(t, c.ClientConfig())
	maker.rest(fills, func(i int) trading.Order { return day(i+1, trading.Sell, 100, 1) })

	reports := taker.call(day(0, trading.Buy, 100, fills))
	require.Len(t, reports, 1+fills)
	require.Equal(t, trading.OrderID(fills), reports[fills].Maker)
	require.Equal(t, trading.Report{Event: trading.Filled, ID: fills, Side: trading.Sell, Price: 100, Quantity: 1}, maker.receive(fills)[fills-1])
}

func TestAnyBytesAreAnswered(t *testing.T) {
	c := startOne(t)
	sender, random := dial(t, c.ClientConfig()), rand.New(rand.NewPCG(1, 0))
	messages := [][]byte{nil, []byte("buy"), bytes.Repeat([]byte{0xff}, wire.OrderSize), make([]byte, 1<<20)}
	for i := range 5000 {
		msg := wire.AppendOrder(nil, day(i%50, trading.Buy+trading.Side(i%2), 100, 5))
		msg = append(msg, make([]byte, random.IntN(10)/9)...)
		for range 3 {
			msg[random.IntN(len(msg))] = []byte{0, 1, 2, 3, 4, 5, 6, 7, 8, 'A', 0x7f, 0xff}[random.IntN(12)]
		}
		messages = append(messages, msg)
	}
	for _, msg := range messages {
		_, err := sender.session.Send(t.Context(), msg)
		require.NoError(t, err)
	}
	for answered := uint64(0); answered < uint64(len(messages)); {
		reply, err := sender.session.Receive(t.Context())
		require.NoError(t, err)
		require.LessOrEqual(t, reply.Cause, answered+1, "a message had no answer")
		if reports := sender.decode(nil, reply.Payload); reply.Number <= 4 {
			require.Equal(t, []trading.Report{{Event: trading.Rejected, Reason: trading.Malformed}}, reports)
		}
		answered = max(answered, reply.Cause)
	}

	_, err := ask(t, c.ClientConfig(), []byte("depth?"))
	require.ErrorContains(t, err, "not one of the exchange's")
	_, err = ask(t, c.ClientConfig(), wire.DepthRequest{Instrument: trading.Symbol{'\x1b'}}.Encode())
	require.ErrorContains(t, err, "instrument is not listed")
	require.NotContains(t, err.Error(), "\x1b")
}

func TestAnOrderExpiresAfterARestartFromASnapshot(t *testing.T) {
	c := startOne(t)
	gateway, order := dial(t, c.ClientConfig()), day(7, trading.Buy, 100, 5)
	order.TimeInForce = trading.GTT
	// A busy machine may take longer than the order lasts to enter it.
	for life, accepted := 500*time.Millisecond, false; !accepted; life *= 2 {
		order.Expiry = time.Now().Add(life).UnixNano()
		accepted = gateway.call(order)[0].Reason != trading.ExpiryPassed
	}
	_, err := client.Snapshot(t.Context(), c.ClientConfig())
	require.NoError(t, err)
	c.Restart(1)

	require.Equal(t, []trading.Report{{Event: trading.Cancelled, ID: 7, Side: trading.Buy, Price: 100, Quantity: 5, Reason: trading.Expired}}, gateway.receive(1))
	require.GreaterOrEqual(t, time.Now().UnixNano(), order.Expiry)
	require.Zero(t, cash(t, c.ClientConfig()).Held)
}

func TestAHundredThousandCancelsDoNotCloseAGateway(t *testing.T) {
	const orders = 100_000
	t.Parallel()
	// The burst is 3.7 MB, so this outbox is far past its soft limit.
	c := clustertest.Start(t, engine.New, clustertest.Options{Configure: func(c *cluster.Config) { c.Limits.OutboxSoftBytes = 1 << 20 }})
	config := c.ClientConfig()
	config.Session = client.SessionConfig{Name: "gateway", DisconnectTimeout: time.Hour}
	enter := func(gateway trader) {
		gateway.rest(orders, func(i int) trading.Order {
			o := day(i, trading.Buy, int64(1+i%500), 1)
			o.CancelOnDisconnect = true
			return o
		})
	}
	allCancelled := func(gateway trader, reports []trading.Report, reason trading.Reason) {
		for i, r := range reports {
			if want := (trading.Report{Event: trading.Cancelled, ID: trading.OrderID(i), Side: trading.Buy, Price: int64(1 + i%500), Quantity: 1, Reason: reason}); r != want {
				require.Equal(t, want, r)
			}
		}
		require.Equal(t, trading.NotResting, gateway.call(trading.Order{Action: trading.Cancel, ID: orders - 1})[0].Reason)
		require.Zero(t, cash(t, config).Held)
	}

	gateway := dial(t, config)
	enter(gateway)
	first := gateway.call(trading.Order{Action: trading.CancelAll})
	require.Less(t, len(first), orders/10, "the rest comes in later entries")
	old := c.Leader()
	c.Stop(old)
	reports := append(first, gateway.receive(orders+2-len(first))...)
	require.Equal(t, trading.CancelledAll, reports[orders+1].Event)
	allCancelled(gateway, reports[1:orders+1], trading.AllCancelled)
	c.Restart(old)

	// A takeover brings its own timeout: this holder's silence is a disconnect, and the next finds the cancels.
	enter(gateway)
	last := gateway.lastReply()
	config.Session.DisconnectTimeout, config.Session.ManualAcks = 200*time.Millisecond, true
	dial(t, config).session.Detach()
	require.Eventually(t, func() bool { return cash(t, config).Held == 0 }, time.Minute, 20*time.Millisecond)
	config.Session = client.SessionConfig{Name: "gateway", DisconnectTimeout: time.Hour, FirstReply: last + 1}
	gateway = dial(t, config)
	allCancelled(gateway, gateway.receive(orders), trading.Disconnected)
}

// lastReply sends an order that changes nothing, and returns the number of its answer.
func (t trader) lastReply() uint64 {
	_, err := t.session.Send(t.Context(), nil)
	require.NoError(t, err)
	reply, err := t.session.Receive(t.Context())
	require.NoError(t, err)
	return reply.Number
}

func TestACloseCancelsToo(t *testing.T) {
	c := startOne(t)
	gateway, order := dial(t, c.ClientConfig()), day(1, trading.Buy, 100, 5)
	gateway.call(order)
	order.ID, order.CancelOnDisconnect = 2, true
	gateway.call(order)
	require.NoError(t, gateway.session.Close(t.Context()))
	require.Equal(t, []trading.Report{{Event: trading.Cancelled, ID: 2, Side: trading.Buy, Price: 100, Quantity: 5, Reason: trading.Disconnected}}, gateway.receive(1))
	require.EqualValues(t, 500, cash(t, c.ClientConfig()).Held)
}

// Publish would refuse more, and the engine would stop every replica rather than trade off the record.
func TestTheLargestSweepFitsTheDefaultLimits(t *testing.T) {
	name := strings.Repeat("a", trading.MaxAccountName)
	fill := wire.AppendFill(nil, trading.Fill{
		Trade: math.MaxUint64, ID: math.MaxUint64, Account: name, Price: trading.MaxPrice, Quantity: trading.MaxQuantity, Left: trading.MaxQuantity,
	})
	change := wire.AppendChange(nil, trading.Change{Level: trading.Level{Price: trading.MaxPrice, Quantity: venue.MaxSupply}, Traded: trading.MaxQuantity})
	// Each trade ends a resting order or its taker, and an entry's own orders are fewer than this.
	const trades = venue.MaxResting + 100_000
	require.Less(t, trades*(4*len(fill)+len(change)), engine.EntryBytes)
	require.Less(t, venue.MaxResting*len(wire.AppendReport(nil, trading.Report{Account: name})), 256<<20)
}

func TestTooManyStreamsRefusesAnAccountAndNeverAFill(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, engine.New, clustertest.Options{Nodes: 1, Configure: func(c *cluster.Config) { c.Limits.MaxStreams = engine.FirstStreams + 1 }})
	anyone := dial(t, c.ClientConfig())
	deposit := trading.Order{Action: trading.Deposit, Account: "alice", Instrument: trading.Cash, Quantity: 100}
	require.Equal(t, trading.Done, anyone.call(deposit)[0].Event)
	deposit.Account = "bob"
	require.Equal(t, trading.LimitReached, anyone.call(deposit)[0].Reason)

	anyone.call(day(1, trading.Sell, 100, 1))
	buy := day(1, trading.Buy, 100, 1)
	buy.Account = "alice"
	require.Equal(t, trading.Trade, anyone.call(buy)[1].Event)
}

func TestPrincipalsHaveTheirOwnAccountsAndFills(t *testing.T) {
	t.Parallel()
	c := clustertest.Start(t, engine.New, clustertest.Options{Nodes: 1, TLS: true, Configure: func(c *cluster.Config) {
		c.Access.Streams = []cluster.StreamRule{
			{Principals: []string{"*"}, Read: []string{"market/*", "fills/{principal}"}},
			{Principals: []string{"admin"}, Read: []string{"dropcopy", "fills/*"}},
		}
	}})
	operator, alice, bob := dial(t, c.ClientConfig()), dial(t, c.ConfigAs("alice")), dial(t, c.ConfigAs("bob"))

	require.Equal(t, trading.UnknownAccount, alice.call(day(1, trading.Buy, 100, 5))[0].Reason)
	deposit := trading.Order{Action: trading.Deposit, Account: "alice", Instrument: trading.Cash, Quantity: 500}
	require.Equal(t, trading.NotPermitted, alice.call(deposit)[0].Reason)
	require.Equal(t, trading.NotPermitted, dial(t, c.ConfigAs("admin")).call(deposit)[0].Reason, "a name is no credential")
	operator.call(deposit)
	operator.call(trading.Order{Action: trading.Deposit, Account: "bob", Instrument: trading.Demo, Quantity: 5})
	require.Equal(t, trading.NotEnoughCash, alice.call(day(1, trading.Buy, 101, 5))[0].Reason)

	alice.call(day(1, trading.Buy, 100, 5))
	require.Equal(t, trading.NotPermitted, bob.call(trading.Order{Action: trading.Cancel, ID: 1, Account: "alice"})[0].Reason)
	require.Equal(t, trading.Report{Event: trading.Trade, Account: "bob", ID: 2, Side: trading.Sell, Price: 100, Quantity: 2}, bob.call(day(2, trading.Sell, 99, 2))[1])
	require.Equal(t, trading.Report{Event: trading.Filled, Account: "alice", ID: 1, Side: trading.Buy, Price: 100, Quantity: 2}, alice.receive(1)[0])

	require.Equal(t, trading.Balance{Asset: trading.Cash, Total: 300, Held: 300}, cash(t, c.ConfigAs("alice")))
	_, err := ask(t, c.ConfigAs("bob"), wire.BalancesRequest{Account: "alice"}.Encode())
	require.ErrorContains(t, err, "not permitted")

	taker := trading.Fill{Trade: 1, Account: "bob", Instrument: trading.Demo, ID: 2, Side: trading.Sell, Price: 100, Quantity: 2}
	maker := trading.Fill{Trade: 1, Account: "alice", Instrument: trading.Demo, ID: 1, Side: trading.Buy, Price: 100, Quantity: 2, Left: 3, Maker: true}
	fills, err := firstFills(t.Context(), c.ConfigAs("alice"), "fills/alice")
	require.NoError(t, err)
	require.Equal(t, []trading.Fill{maker}, fills)
	fills, err = firstFills(t.Context(), c.ClientConfig(), "dropcopy")
	require.NoError(t, err)
	require.Equal(t, []trading.Fill{taker, maker}, fills)
	for _, stream := range []string{"fills/alice", "fills/", "dropcopy"} {
		_, err = firstFills(t.Context(), c.ConfigAs("bob"), stream)
		require.ErrorIs(t, err, client.ErrDenied, stream)
	}
}

// firstFills returns those of the first order that traded.
func firstFills(ctx context.Context, config client.Config, stream string) (fills []trading.Fill, err error) {
	subscription, err := client.Subscribe(ctx, config, stream, client.Cursor{})
	if err != nil {
		return nil, err
	}
	defer subscription.Close()
	for {
		event, err := subscription.Receive(ctx)
		if fill, ok := wire.DecodeFill(event.Payload); ok {
			fills = append(fills, fill)
		}
		if err != nil || event.Last && len(fills) > 0 {
			return fills, err
		}
	}
}

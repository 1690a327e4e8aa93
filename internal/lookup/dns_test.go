package lookup

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/lookup/lookuptest"
)

func TestGosResolverIsForcedOnlyForAServerOfTheConfigs(t *testing.T) {
	assert.False(t, resolver(lockstep.Lookup{}).PreferGo)
	assert.True(t, resolver(lockstep.Lookup{DNSServer: "127.0.0.1"}).PreferGo)
}

func TestAMalformedSRVRecordDoesNotHideTheOthers(t *testing.T) {
	t.Parallel()
	dns := lookuptest.NewDNS(t)
	dns.Set("_some._tcp.test", "one.test:7401", "not a name.test:7402")
	dns.Set("_none._tcp.test", "not a name.test:7402")
	some, _ := watch(t, lockstep.Lookup{DNS: "_some._tcp.test", DNSServer: dns.Address})
	assert.Equal(t, []string{"one.test.:7401"}, some.Addresses())
	none, _ := watch(t, lockstep.Lookup{DNS: "_none._tcp.test", DNSServer: dns.Address})
	assert.ErrorContains(t, none.Err(), "invalid names")
}

func TestALostQueryIsSentAgain(t *testing.T) {
	t.Parallel()
	lossy := func(t *testing.T) lockstep.Lookup {
		t.Parallel()
		dns := lookuptest.NewDNS(t)
		dns.Set("own.test", "127.0.0.1")
		dns.Set("_lockstep._tcp.test", "one.test:7401")
		dns.Lose(2) // those for A and for AAAA come in any order
		return lockstep.Lookup{DNSServer: dns.Address, Interval: maxInterval}
	}
	t.Run("for the node's own name", func(t *testing.T) {
		listener, err := NewDialer(lossy(t), time.Second).Listen(t.Context(), "own.test.:0")
		require.NoError(t, err)
		assert.NoError(t, listener.Close())
	})
	for name, want := range map[string]string{"own.test:7400": "127.0.0.1:7400", "_lockstep._tcp.test": "one.test.:7401"} {
		t.Run(name, func(t *testing.T) {
			s := lossy(t)
			s.DNS = name
			found, _ := watch(t, s)
			assert.Equal(t, []string{want}, found.Addresses())
		})
	}
}

package liveconfig

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAPrincipalsOwnQuotaComesBeforeTheOneForAll(t *testing.T) {
	table := newTable(t)
	assert.Equal(t, Rate{Messages: Unlimited, Bytes: Unlimited}, table.RateOf("alice"))
	for name, text := range map[string]string{
		messagesQuota: "100", messagesQuota + "/gateway": "Unlimited", bytesQuota + "/bob@example.com": "1.5KiB", messagesQuota + "/desk%201%2Fa": "0",
		sessionsQuota: "2", sessionsQuota + "/gateway": "unlimited",
	} {
		require.Equal(t, Applied, table.set(name, text).Verdict, name)
	}
	s := table.State
	assert.Equal(t, Rate{Messages: 100, Bytes: Unlimited}, s.RateOf("alice"))
	assert.Equal(t, Rate{Messages: 100, Bytes: 1536}, s.RateOf("bob@example.com"))
	assert.Equal(t, Rate{Messages: 0, Bytes: Unlimited}, s.RateOf("desk 1/a"))
	assert.Equal(t, Rate{Messages: Unlimited, Bytes: Unlimited}, s.RateOf("gateway"))
	assert.True(t, s.AdmitsSession("alice", 1, 100))
	assert.False(t, s.AdmitsSession("alice", 2, 100))
	assert.True(t, s.AdmitsSession("gateway", 9999, 1))
	assert.False(t, s.AdmitsSession("gateway", 10000, 0))

	require.Equal(t, Applied, table.delete(messagesQuota+"/gateway").Verdict)
	assert.EqualValues(t, 100, table.RateOf("gateway").Messages)
}

func TestAQuotaThatWouldLimitNobodyIsRefused(t *testing.T) {
	for _, c := range []struct{ name, text, want string }{
		{messagesQuota, "1e3", `not a whole number, or "unlimited"`},
		{messagesQuota + "/a_bytes", "1KiB", "not a whole number"},
		{bytesQuota, "1,5MiB", "not a size"},
		{sessionsQuota + "/", "1", "a principal must follow"},
		{sessionsQuota + "/*", "1", "a principal must follow"},
		{sessionsQuota + "/desk/a", "1", "write lockstep.principal_sessions/desk%2Fa"},
		{sessionsQuota + "/bob%40example.com", "1", "write lockstep.principal_sessions/bob@example.com"},
		{"lockstep.max_sessions/alice", "1", "are reserved"},
		{"Lockstep.principal_sessions/alice", "1", "are reserved"},
	} {
		outcome := newTable(t).set(c.name, c.text)
		assert.Equal(t, Refused, outcome.Verdict, c.name)
		assert.Contains(t, outcome.Reason, c.want)
	}
}

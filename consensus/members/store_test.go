package members

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep"
	"github.com/lockstep-rsm/lockstep/internal/ids"
)

var three = []lockstep.MemberID{1, 2, 3}

func TestACrashPutsADirectoryInDoubtOnlyIfItHasRunWithoutKeepingANote(t *testing.T) {
	for name, c := range map[string]struct {
		stored  *Record
		crashed bool
		want    DoubtReason
	}{
		"it kept no note, and crashed":               {&Record{Run: 2}, true, NoNote},
		"it kept no note, and stopped in good order": {&Record{Run: 2}, false, ""},
		"it has never run":                           {&Record{}, true, ""},
		"it has no record":                           {nil, true, ""},
	} {
		config := formatted(t, 1, three)
		if c.stored != nil {
			require.NoError(t, config.Store.Put(recordKey, c.stored))
		}
		if c.crashed {
			require.NoError(t, NoteCrash(config.Store))
		}
		m := start(t, config)
		assert.Equal(t, c.want, m.registry.record().Doubt, name)
		assert.Equal(t, c.want != "", m.InDoubt(), name)
		assert.Equal(t, c.want != "", restart(t, m).InDoubt(), "%s, and then starts again", name)
	}

	// With a note, that decides: the kernel has run on, so nothing is lost.
	config := start(t, formatted(t, 1, three)).config
	require.NoError(t, NoteCrash(config.Store))
	assert.False(t, start(t, config).InDoubt())
}

func TestTheStoredRecordKeepsItsKeyAndItsNames(t *testing.T) {
	const stored = `{"confirmed":true,"run":3,"tags":[9,8,7,0,0,0,0,0,0,0,0,0,0,0,0,0],
		"peers":{"2":{"directory":DIRECTORY,"confirmed":true,"run":4,"tag":6}},"barred":"a","forked":"b",
		"history":[{"term":2,"position":10}],"keeps_note":true,"doubt":"c","accepted":{"term":1,"shared":5}}`
	directory, err := json.Marshal(ids.Directory(5))
	require.NoError(t, err)
	s := formatted(t, 1, three).Store
	require.NoError(t, s.Put(recordKey, Record{
		Confirmed: true, Run: 3, Tags: [recentRuns]uint64{9, 8, 7}, Peers: map[ids.Replica]PeerRecord{2: {5, true, 4, 6}}, Barred: "a", Forked: "b",
		History: []Point{{2, 10}}, KeepsNote: true, Doubt: "c", Accepted: Acceptance{1, 5},
	}))
	var got json.RawMessage
	_, err = s.Get("roll", &got)
	require.NoError(t, err)
	assert.JSONEq(t, strings.Replace(stored, "DIRECTORY", string(directory), 1), string(got))
}

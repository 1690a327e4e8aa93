package localcluster

import (
	"context"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// TestMain lets the test binary play a node that cannot start.
func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		fmt.Fprintln(os.Stderr, "the disk is on fire")
		os.Exit(3)
	}
	os.Exit(m.Run())
}

func TestANodeThatEndsByItselfIsReportedWithItsOutput(t *testing.T) {
	temp := t.TempDir()
	t.Setenv("TMPDIR", temp)
	err := Run(t.Context(), func(ctx context.Context, c *Cluster) error {
		_, err := c.Leader(ctx)
		return err
	})
	require.ErrorContains(t, err, "ended by itself (exit status 3) and wrote:\nthe disk is on fire")

	left, err := os.ReadDir(temp)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestImagesMustBeKnownAndEqual(t *testing.T) {
	members := func(a, b, c string) []client.MemberStatus {
		return []client.MemberStatus{{ID: 1, ImageDigest: a}, {ID: 2, ImageDigest: b}, {ID: 3, ImageDigest: c}}
	}
	require.NoError(t, checkIdentical(members("aa", "aa", "aa")))
	require.ErrorContains(t, checkIdentical(members("aa", "aa", "ab")), `node 1 has image "aa", node 3 has "ab"`)
	require.Error(t, checkIdentical(members("", "", "")))
}

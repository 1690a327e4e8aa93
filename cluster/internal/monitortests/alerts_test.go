//go:build browser

package monitortests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// TestTheAlertsInPromtool has the tag of the other test that needs a program besides Go.
func TestTheAlertsInPromtool(t *testing.T) {
	page, err := os.ReadFile("../../../docs/monitoring.md")
	require.NoError(t, err)
	rules := regexp.MustCompile("(?s)```yaml prometheus\n(groups:.*?)```").FindSubmatch(page)
	require.NotNil(t, rules)

	// A target's own label takes the name "cluster", and Prometheus renames the node's.
	for name, labels := range map[string]string{
		"no label of its own":           `cluster="%[1]s",member="%[2]d"`,
		"one label for all targets":     `cluster="k8s",exported_cluster="%[1]s",member="%[2]d"`,
		"another label for each member": `cluster="k8s-%[2]d",exported_cluster="%[1]s",member="%[2]d"`,
	} {
		t.Run(name, func(t *testing.T) {
			var test strings.Builder
			test.WriteString("rule_files: [rules.yaml]\ntests:\n- interval: 1m\n  input_series:\n")
			series := func(metric, cluster string, values ...string) {
				for i, v := range values {
					fmt.Fprintf(&test, "  - {series: 'lockstep_%s{%s}', values: %s}\n", metric, fmt.Sprintf(labels, cluster, i+1), v)
				}
			}
			const no, yes, rising = "0x10", "1x10", "0+1x10"
			series("is_leader", "well", yes, no, no)
			series("ready", "well", yes, yes, yes)
			series("suspended", "well", no, no, no)
			series("elections_total", "well", yes, yes, yes)
			series("is_leader", "ill", no, no, no)
			series("ready", "ill", no, no, no)
			series("suspended", "ill", yes, yes, yes)
			series("elections_total", "ill", rising, rising, rising)
			series("ready", "starting", no, no, no) // a node that reads its files says no more
			test.WriteString(`  alert_rule_test:
  - {eval_time: 10m, alertname: NoLeader, exp_alerts: [{exp_labels: {cluster: ill}}, {exp_labels: {cluster: starting}}]}
  - {eval_time: 10m, alertname: Suspended, exp_alerts: [{exp_labels: {cluster: ill}}]}
  - {eval_time: 10m, alertname: FrequentElections, exp_alerts: [{exp_labels: {cluster: ill}}]}
`)
			dir := t.TempDir()
			require.NoError(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), rules[1], 0o600))
			require.NoError(t, os.WriteFile(filepath.Join(dir, "test.yaml"), []byte(test.String()), 0o600))
			output, err := exec.Command("promtool", "test", "rules", filepath.Join(dir, "test.yaml")).CombinedOutput()
			require.NoError(t, err, "%s", output)
		})
	}
}

package testbed

import (
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/lockstep-rsm/lockstep/cluster/client"
)

// addArchive goes by the files, and CheckArchive by JSON, since this package is also built against the release, which has no archive.
func (c *Cluster) addArchive() error {
	for _, path := range c.files.Nodes {
		text, err := os.ReadFile(path)
		if err == nil {
			err = os.WriteFile(path, append(text, "archive: archive\n"...), 0o600)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// CheckArchive fails unless the leader is archiving, and is at most so far behind.
func (c *Cluster) CheckArchive(maxLag time.Duration) error {
	status, err := client.Status(c.ctx, c.clients)
	if err != nil {
		return err
	}
	for _, member := range status.Members {
		var m struct {
			Archive struct {
				Position uint64
				Lag      time.Duration
				Problem  string
			}
		}
		text, err := json.Marshal(member)
		if err == nil {
			err = json.Unmarshal(text, &m)
		}
		if err != nil {
			return err
		}
		if a := m.Archive; member.ID == status.Leader && (a.Position == 0 || a.Lag > maxLag || a.Problem != "") {
			return fmt.Errorf("the archive has not kept up: it is at position %d, %v behind %s", a.Position, a.Lag, a.Problem)
		}
	}
	return nil
}

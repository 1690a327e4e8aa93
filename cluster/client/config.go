package client

import (
	"fmt"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/settings"
)

const defaultReconnectTimeout = time.Minute

// Config says where a cluster is.
type Config struct {
	// Cluster, if set, is the name that the cluster must have.
	Cluster string `yaml:"cluster,omitempty"`
	// Addresses are members' client addresses. One that is running is enough.
	Addresses []string `yaml:"addresses"`
	// ReconnectTimeout is how long to look for a leader before ErrUnavailable. The default is a minute.
	ReconnectTimeout time.Duration `yaml:"reconnect_timeout,omitempty"`
}

// LoadConfig reads a YAML file, such as the client.yaml that "lockstep init" writes.
func LoadConfig(path string) (Config, error) {
	var c Config
	err := settings.Load(path, &c, func() error { return c.validate() })
	return c, err
}

func (c Config) validate() error {
	if len(c.Addresses) == 0 {
		return settings.Bad("addresses", "at least one is needed")
	}
	for i, address := range c.Addresses {
		if _, err := settings.CheckAddress(fmt.Sprintf("addresses[%d]", i), address); err != nil {
			return err
		}
	}
	if c.ReconnectTimeout < 0 {
		return settings.Bad("reconnect_timeout", "%v is negative", c.ReconnectTimeout)
	}
	return nil
}

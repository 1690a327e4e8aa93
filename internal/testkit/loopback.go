package testkit

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
)

// MoveToOwnLoopback rewrites config files from 127.0.0.1 to a loopback address of their own, where the system has
// those, and returns it. Otherwise another test could take one of their ports before its node has started, or while
// that is down.
func MoveToOwnLoopback(configFiles ...string) (host string, err error) {
	const usual = "127.0.0.1"
	if runtime.GOOS != "linux" {
		return usual, nil
	}
	host = fmt.Sprintf("127.%d.%d.%d", 64+rand.N(64), rand.N(256), 1+rand.N(254))
	for _, path := range configFiles {
		text, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		if err := os.WriteFile(path, bytes.ReplaceAll(text, []byte(usual), []byte(host)), 0o600); err != nil {
			return "", err
		}
	}
	return host, nil
}

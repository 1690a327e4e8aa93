package client

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/lockstep-rsm/lockstep/internal/private"
	"github.com/lockstep-rsm/lockstep/internal/settings"
	"github.com/lockstep-rsm/lockstep/internal/wire"
)

// A cache file is a line of cacheMagic and the checksum of the rest, and then a cached in JSON.
const cacheMagic = "lockstep view 1 "

type cached struct {
	// Sources is a digest of where the config looks for members. Two clusters may have one name, and a config
	// that has been pointed at the other must not fall back on the first.
	Sources string `json:"sources"`
	clusterInfo
}

// cache keeps a clusterInfo in a file. One goroutine at a time may save.
type cache struct {
	path, sources string
	logger        *slog.Logger
	opened        time.Time
	loaded        bool
	// written is what the file holds. failing is whether a failure to write has been reported.
	written []byte
	failing bool
}

func openCache(key discoveryKey, logger *slog.Logger) (*cache, clusterInfo) {
	s := key.lookup
	digest := sha256.Sum256(fmt.Appendf(nil, "%q", []string{key.list, s.Source, s.File, s.DNS, s.URL, s.DNSServer}))
	c := &cache{path: key.cacheFile, sources: fmt.Sprintf("%x", digest[:16]), logger: logger, opened: time.Now()}
	content, err := c.load(key.cluster)
	if err == nil {
		c.loaded = true
		return c, content.clusterInfo
	}
	if !errors.Is(err, fs.ErrNotExist) {
		logger.Warn("the cache of the view is ignored", "file", c.path, "error", err)
	}
	return c, clusterInfo{Cluster: key.cluster}
}

func (c *cache) load(cluster string) (content cached, _ error) {
	// Whoever could write it would choose where a client without TLS sends its messages.
	text, err := private.Read(c.path, true)
	if err != nil {
		return content, err
	}
	_, body, _ := bytes.Cut(text, []byte("\n"))
	isBad := func(address string) bool {
		_, err := settings.CheckAddress("", address)
		return err != nil
	}
	switch {
	case !isCache(text):
		return content, errNoCache
	case !bytes.Equal(text, sealed(body)) || json.Unmarshal(body, &content) != nil || wire.CheckView(content.View) != nil || slices.ContainsFunc(content.Addresses, isBad):
		return content, errors.New("it is damaged")
	case content.Cluster != cluster:
		return content, fmt.Errorf("it is of the cluster %.80q, and not %q", content.Cluster, cluster)
	case content.Sources != c.sources:
		return content, errors.New("it was written for a config with other addresses or another lookup")
	}
	c.written = text
	return content, nil
}

var errNoCache = errors.New("it is some other kind of file, and is left as it is; remove it, or change cache_file")

// isCache allows for a file that a crash has cut short or left as zeros.
func isCache(text []byte) bool {
	start := bytes.TrimRight(text[:min(len(text), len(cacheMagic))], "\x00")
	return bytes.HasPrefix([]byte(cacheMagic), start) && (len(start) > 0 || len(bytes.Trim(text, "\x00")) == 0)
}

func sealed(body []byte) []byte {
	return fmt.Appendf(nil, "%s%08x\n%s", cacheMagic, crc32.ChecksumIEEE(body), body)
}

func (c *cache) save(info clusterInfo) {
	body, _ := json.Marshal(cached{Sources: c.sources, clusterInfo: info}) // these types always encode
	text := sealed(append(body, '\n'))
	if len(info.Addresses) == 0 || bytes.Equal(text, c.written) {
		return
	}
	err := c.write(text)
	if err == nil {
		c.written = text
	} else if !c.failing {
		c.logger.Warn("cannot write the cache of the view", "file", c.path, "error", err)
	}
	c.failing = err != nil
}

func (c *cache) write(text []byte) error {
	switch old, err := private.Read(c.path, false); {
	case err == nil && !isCache(old):
		return errNoCache
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	}
	if err := private.MkdirAll(filepath.Dir(c.path)); err != nil {
		return err
	}
	return private.Replace(c.path, text)
}

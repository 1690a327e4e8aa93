package lockstep

import "time"

// Lookup names sources of the members' client addresses. They come before the list in the same config, which is a
// node's Seeds or a client's Addresses.
type Lookup struct {
	// Source is "file", "dns", "url" or "list", and only that one is used. Without it, the first in that order
	// that has ever given addresses is.
	Source string `yaml:"source,omitempty"`
	// File holds addresses, and is watched.
	File string `yaml:"file,omitempty"`
	// DNS is "name:port" for the name's A and AAAA records, or a name alone for its SRV records.
	DNS string `yaml:"dns,omitempty"`
	// URL is polled with GET, and answers with what a File would hold.
	URL string `yaml:"url,omitempty"`
	// DNSServer, an IP address with or without a port, resolves every name in place of the system's servers.
	DNSServer string `yaml:"dns_server,omitempty"`
	// Interval is the longest time between two looks at the source. The default is 10 s.
	Interval time.Duration `yaml:"interval,omitempty"`
}

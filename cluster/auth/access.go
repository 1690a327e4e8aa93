package auth

// Access is the built-in rules.
type Access struct {
	// Tokens are those that the node takes.
	Tokens []Token `yaml:"tokens,omitempty"`
	// Streams says who may read which streams. A stream that no rule grants is refused, to admins too.
	Streams []StreamRule `yaml:"streams,omitempty"`
	// Config says who, besides admins, may read which values of the live configuration.
	Config []StreamRule `yaml:"config,omitempty"`
	// Revoked lists, in hex, the serial numbers of certificates that are refused: clients', admins' and members'.
	Revoked []string `yaml:"revoked,omitempty"`
}

// IsZero reports whether there are no rules.
func (a Access) IsZero() bool { return len(a.Tokens)+len(a.Streams)+len(a.Config)+len(a.Revoked) == 0 }

// Token names the holder of a token, of which the node knows only the hash.
type Token struct {
	// Principal is the holder's name.
	Principal string `yaml:"principal"`
	// SHA256 is the token's hash in hex, as "lockstep token" prints it.
	SHA256 string `yaml:"sha256"`
	// Admin makes the holder an admin.
	Admin bool `yaml:"admin,omitempty"`
}

// StreamRule lets some principals read some streams, or some values of the live configuration.
type StreamRule struct {
	// Principals are names, or "*" for everyone who is authenticated.
	Principals []string `yaml:"principals,flow"`
	// Read lists the streams or values. A "*" at the end stands for any rest. "{principal}", as a whole part between
	// slashes, stands for the reader's name, unless that has a slash.
	Read []string `yaml:"read,flow"`
}

package lockstep

// TLS names the PEM files of a node or a client. They are read again whenever they change. In a config file, a relative
// path starts from that file's directory.
type TLS struct {
	// CAFile holds the certificates of the authorities that are trusted. The system's are not.
	CAFile string `yaml:"ca_file,omitempty"`
	// CertFile holds this end's certificate, and then any intermediate ones.
	CertFile string `yaml:"cert_file,omitempty"`
	// KeyFile holds that certificate's key. Other users must have no access to it.
	KeyFile string `yaml:"key_file,omitempty"`
}

//go:build !linux

package spin

import "errors"

type poller struct{}

func newPoller() (*poller, error) { return nil, errors.ErrUnsupported }
func (*poller) poll() error       { return errors.ErrUnsupported }
func (*poller) close()            {}
func yield()                      {}

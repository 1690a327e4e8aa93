package client

import (
	"fmt"
	"io"
)

// Format prints the session's id, whatever the verb, since its fields hold its token.
func (s *Session) Format(f fmt.State, _ rune) {
	_, _ = io.WriteString(f, fmt.Sprint("session ", s.ID()))
}

package engine

import (
	"log"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLinkingDragonboatLeavesTheStandardLoggerAlone(t *testing.T) {
	assert.IsType(t, os.Stderr, log.Writer())
	assert.Equal(t, log.LstdFlags, log.Flags())
}

package planted

import (
	"testing"

	"github.com/lockstep-rsm/lockstep/internal/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

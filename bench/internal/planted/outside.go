package planted

import (
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/lockstep-rsm/lockstep/service"
)

// These services take in something that is not in the log.

type wallClock struct{ sound }

func (*wallClock) OnSessionMessage(s *service.ClientSession, _ []byte) {
	s.Offer(fmt.Append(nil, time.Now().UnixNano()))
}

type localZone struct{ sound }

func (z *localZone) OnSessionMessage(s *service.ClientSession, _ []byte) {
	s.Offer([]byte(time.Unix(z.cluster.Time().Unix(), 0).Format(time.DateTime)))
}

type unseeded struct{ sound }

func (*unseeded) OnSessionMessage(s *service.ClientSession, _ []byte) {
	s.Offer(fmt.Append(nil, rand.Uint64()))
}

type readsFile struct {
	sound
	path string
}

func (r *readsFile) OnSessionMessage(s *service.ClientSession, _ []byte) {
	fee, _ := os.ReadFile(r.path)
	s.Offer(fee)
}

type readsEnvironment struct{ sound }

func (*readsEnvironment) OnSessionMessage(s *service.ClientSession, _ []byte) {
	s.Offer([]byte(os.Getenv(FeeVariable)))
}

type fusedFloat struct{ sound }

func (*fusedFloat) OnSessionMessage(s *service.ClientSession, msg []byte) {
	s.Offer(fmt.Append(nil, float64(len(msg))*0.1+0.7))
}

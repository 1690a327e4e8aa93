package core

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func many(count int, like sender) (senders []*sender) {
	for range count {
		senders = append(senders, new(like))
	}
	return senders
}

func totalRate(senders []*sender) (rate float64) {
	for _, c := range senders {
		rate += c.rate
	}
	return rate
}

func TestSessionsGetEqualBytesWhateverTheSizeOfTheirMessages(t *testing.T) {
	senders := []*sender{{size: 64}, {size: 1024}, {size: 100 << 10}, {size: 1 << 20}}
	p := shortLink().run(1200*ms, senders...)
	for _, c := range senders {
		assert.InEpsilon(t, p.linkRate/4, c.rate, 0.1, c.size)
	}
}

func TestALoneClientBesideAFloodWaitsForLittleOfIt(t *testing.T) {
	for _, c := range []struct {
		flooders []*sender
		within   time.Duration
	}{
		{many(1, sender{size: 64}), 4 * ms},
		{many(16, sender{size: 1 << 20}), 22 * ms}, // the link takes 7 ms for one
	} {
		lone := &sender{size: 64, lone: true}
		p := shortLink().run(600*ms, append(c.flooders, lone)...)
		assert.Less(t, lone.median(), c.within)
		assert.Greater(t, totalRate(c.flooders), 0.8*p.linkRate)
	}
}

func TestALoneClientCostsAFloodLittleWhereCommitsAreSlowAnyway(t *testing.T) {
	for _, slow := range []path{{sync: 8 * ms}, {roundTrip: 30 * ms}} {
		slow.linkRate, slow.service = 100*mb, unlimited
		alone, beside := &sender{size: 1024}, &sender{size: 1024}
		new(slow).run(1200*ms, alone)
		new(slow).run(1200*ms, beside, &sender{size: 64, lone: true})
		assert.Greater(t, beside.rate, 0.7*alone.rate)
	}
}

func TestThePipelineIsShortOnlyWhileALightSessionSendsBesideAFlood(t *testing.T) {
	for name, senders := range map[string][]*sender{
		"a flooder alone": many(1, sender{size: 64}),
		"equal flooders":  many(50, sender{size: 1024}),
		"a light crowd":   many(200, sender{size: 64, lone: true}),
	} {
		assert.False(t, shortLink().run(200*ms, senders...).sequencer.scheduler.isShared(), name)
	}

	s, light := &scheduler{heaviest: floodBytes}, newSource(1)
	s.offered(light, false)
	assert.False(t, s.isShared(), "an ack waits for no reply")
	s.offered(light, true)
	for range sharedSweeps {
		assert.True(t, s.isShared())
		s.sweep(nil)
	}
	assert.False(t, s.isShared())
}

func TestALightCrowdThatFillsTheLinkDoesNotStarveAFlooder(t *testing.T) {
	flooder, crowd, p := &sender{size: 1024}, many(1000, sender{size: 1024, lone: true}), shortLink()
	p.linkRate = 30 * mb
	p.run(600*ms, append(crowd, flooder)...)
	assert.Greater(t, flooder.rate, p.linkRate/20)
	for _, c := range crowd {
		assert.Positive(t, c.rate)
	}
}

package control

// Describe has the agent show its part of an image, in the image's order, after a JoinLog. It lets a tool look
// into an image through the decoder that a node uses.
type Describe struct {
	// Visit is given a struct for each part, and must not change it. The key tells parts of one kind apart.
	Visit func(kind, key string, record any)
}

// The kinds of part. There is one State and one Config, whose keys are empty.
const (
	PartState   = "state"
	PartStream  = "stream"
	PartSession = "session"
	PartTimer   = "timer"
	PartConfig  = "config"
	PartValue   = "value"
	PartChange  = "change"
	PartRefusal = "refusal"
)

func (Describe) command() {}

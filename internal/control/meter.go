package control

// Meter times the agent's work for it. It gives nothing back, so no clock reaches the replicated state. Only the
// agent calls it: Begin, and then one of the others.
type Meter interface {
	Begin()
	EndEntry(messages uint64)
	EndQuery()
	EndSnapshot(err error)
}

type noMeter struct{}

func (noMeter) Begin()            {}
func (noMeter) EndEntry(uint64)   {}
func (noMeter) EndQuery()         {}
func (noMeter) EndSnapshot(error) {}

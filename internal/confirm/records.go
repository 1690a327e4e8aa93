package confirm

// BeginTerm is for a new leader. What it proposed in an earlier term may never have reached the log.
func (t *Tally) BeginTerm() { t.proposed = t.logged }

// NextRecord gives the record for the leader's next batch.
func (t *Tally) NextRecord(into *Record) {
	into.Output.copyFrom(t.output.Between(max(t.proposed.output, t.logged.output)+1, t.confirmed).newest())
	into.Image = Image{}
	if t.hasUnrecordedImage() {
		into.Image = t.confirmedImage
	}
	t.proposed = recordedThrough{t.confirmed, t.confirmedImage.Position}
}

// HasUnrecorded reports whether a record is worth a batch of its own. Such a batch leaves the digest as it was, so
// it does not call for another.
func (t *Tally) HasUnrecorded() bool {
	through := max(t.proposed.output, t.logged.output)
	recorded, _ := t.output.At(through)
	confirmed, found := t.output.At(t.confirmed)
	return (found && t.confirmed > through && confirmed != recorded) || t.hasUnrecordedImage()
}

func (t *Tally) hasUnrecordedImage() bool {
	return t.confirmedImage.Position > max(t.proposed.image, t.logged.image)
}

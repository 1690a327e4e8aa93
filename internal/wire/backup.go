package wire

import "github.com/lockstep-rsm/lockstep/internal/schema"

const (
	// CommandBackup is for any node. BackupPart frames precede its answer, which is the last position in them.
	CommandBackup = "backup"
	// BackupPartBytes bounds the bytes in one.
	BackupPartBytes = 64 << 10
)

// BackupPart carries the next bytes of a backup, perhaps none.
func (e *Encoder) BackupPart(bytes []byte) []byte {
	b := e.start()
	body := b.CreateByteVector(bytes)
	schema.BackupPartStart(b)
	schema.BackupPartAddData(b, body)
	return e.finish(schema.BodyBackupPart, schema.BackupPartEnd(b))
}

// BackupPart decodes the frame.
func (f Frame) BackupPart() []byte {
	var t schema.BackupPart
	t.Init(f.body.Bytes, f.body.Pos)
	return t.DataBytes()
}

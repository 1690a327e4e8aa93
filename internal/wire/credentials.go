package wire

import "github.com/lockstep-rsm/lockstep/internal/schema"

// MaxCredentialBytes bounds the token with which a client authenticates.
const MaxCredentialBytes = 8 << 10

// Credentials carries a client's token, ahead of its first request.
func (e *Encoder) Credentials(token string) []byte {
	b := e.start()
	body := b.CreateByteString([]byte(token))
	schema.CredentialsStart(b)
	schema.CredentialsAddToken(b, body)
	return e.finish(schema.BodyCredentials, schema.CredentialsEnd(b))
}

// Credentials returns the frame's token.
func (f Frame) Credentials() []byte {
	var t schema.Credentials
	t.Init(f.body.Bytes, f.body.Pos)
	return t.TokenBytes()
}

// Wait says that the node is alive, and has not yet decided whether to take the request.
func (e *Encoder) Wait() []byte {
	b := e.start()
	schema.WaitStart(b)
	return e.finish(schema.BodyWait, schema.WaitEnd(b))
}

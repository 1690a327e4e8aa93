package access

import (
	"crypto/sha256"
	"crypto/subtle"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	"github.com/lockstep-rsm/lockstep/cluster/auth"
	"github.com/lockstep-rsm/lockstep/internal/pki"
	"github.com/lockstep-rsm/lockstep/internal/settings"
)

// MinTokenBytes keeps out passwords, which a fast hash without salt would not protect.
const MinTokenBytes = 16

// HashToken is the SHA256 of a Token.
func HashToken(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }

// Validate names a fault by its key, after a prefix.
func Validate(a auth.Access, prefix string) error {
	_, err := compile(a, prefix)
	return err
}

// rules is an Access that has been checked.
type rules struct {
	hashes  [][sha256.Size]byte
	holders []auth.Principal
	// places has each hash's index.
	places  map[[sha256.Size]byte]int
	streams []auth.StreamRule
	config  []auth.StreamRule
	// revoked has the serial numbers in lower-case hex.
	revoked map[string]bool
	digest  string
}

func compile(a auth.Access, prefix string) (*rules, error) {
	r := &rules{streams: slices.Clone(a.Streams), config: slices.Clone(a.Config), places: map[[sha256.Size]byte]int{}, revoked: map[string]bool{}}
	for i, token := range a.Tokens {
		key := fmt.Sprintf("%stokens[%d].", prefix, i)
		if err := CheckName(token.Principal); err != nil {
			return nil, settings.Bad(key+"principal", "%v", err)
		}
		// The value is not repeated in the error, since it may be the token itself.
		decoded, err := hex.DecodeString(token.SHA256)
		if err != nil || len(decoded) != sha256.Size {
			return nil, settings.Bad(key+"sha256", "expected the 64 hex digits of the token's SHA-256, as \"lockstep token\" prints them")
		}
		hash := [sha256.Size]byte(decoded)
		if _, seen := r.places[hash]; seen {
			return nil, settings.Bad(key+"sha256", "the same token is listed twice")
		}
		r.places[hash] = i
		r.hashes, r.holders = append(r.hashes, hash), append(r.holders, auth.Principal{Name: token.Principal, Admin: token.Admin})
	}
	for i, rule := range a.Streams {
		if err := checkRule(rule, fmt.Sprintf("%sstreams[%d].", prefix, i)); err != nil {
			return nil, err
		}
	}
	for i, rule := range a.Config {
		if err := checkRule(rule, fmt.Sprintf("%sconfig[%d].", prefix, i)); err != nil {
			return nil, err
		}
	}
	for i, text := range a.Revoked {
		serial, ok := new(big.Int).SetString(strings.ReplaceAll(text, ":", ""), 16)
		if !ok || serial.Sign() < 0 {
			return nil, settings.Bad(fmt.Sprintf("%srevoked[%d]", prefix, i), "%q is not a serial number in hex", text)
		}
		r.revoked[serial.Text(16)] = true
	}
	r.digest = r.sum()
	return r, nil
}

func (r *rules) sum() string {
	entries := slices.Collect(maps.Keys(r.revoked))
	for i, holder := range r.holders {
		entries = append(entries, fmt.Sprintf("token %x %q %t", r.hashes[i], holder.Name, holder.Admin))
	}
	for kind, list := range map[string][]auth.StreamRule{"stream": r.streams, "config": r.config} {
		for _, rule := range list {
			entries = append(entries, fmt.Sprintf("%s %q %q", kind, slices.Sorted(slices.Values(rule.Principals)), slices.Sorted(slices.Values(rule.Read))))
		}
	}
	slices.Sort(entries)
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(entries, "\n"))))
}

// refuseRevoked takes nil for a client that has shown no certificate.
func (r *rules) refuseRevoked(certificate *x509.Certificate) *Denial {
	if certificate == nil || !r.revoked[certificate.SerialNumber.Text(16)] {
		return nil
	}
	return &Denial{Text: fmt.Sprintf("the certificate with serial number %X is revoked", certificate.SerialNumber), Final: true}
}

var errUnknownToken = errors.New("the token is not known")

// identify requires every credential that was presented to be valid, and all to name the same principal. So two credentials
// together never grant more than either does alone.
func identify(cluster string, c auth.Credentials, holderOf func(auth.Secret) (auth.Principal, error)) (auth.Principal, error) {
	var named []auth.Principal
	if c.Certificate != nil {
		id, err := pki.IdentityOf(c.Certificate, cluster)
		if err != nil || (id.Role != pki.Client && id.Role != pki.Admin) {
			return auth.Principal{}, fmt.Errorf("the certificate names no client or admin of cluster %s", cluster)
		}
		named = append(named, auth.Principal{Name: id.Name, Admin: id.Role == pki.Admin})
	}
	if c.Token != "" {
		holder, err := holderOf(c.Token)
		if err != nil {
			return auth.Principal{}, err
		}
		named = append(named, holder)
	}
	switch {
	case len(named) == 0:
		return auth.Principal{}, errors.New("a client certificate or a token is required")
	case named[0] != named[len(named)-1]:
		return auth.Principal{}, errors.New("the certificate and the token differ in name or in role")
	}
	if err := CheckName(named[0].Name); err != nil {
		return auth.Principal{}, err
	}
	return named[0], nil
}

// holder looks a token up in constant time, so that timing reveals neither its place in the list nor a partial match.
func (r *rules) holder(token auth.Secret) (auth.Principal, error) {
	if len(token) < MinTokenBytes {
		return auth.Principal{}, fmt.Errorf("a token has at least %d bytes", MinTokenBytes)
	}
	hash, found := sha256.Sum256([]byte(token)), -1
	for i := range r.hashes {
		found = subtle.ConstantTimeSelect(subtle.ConstantTimeCompare(hash[:], r.hashes[i][:]), i, found)
	}
	if found < 0 {
		return auth.Principal{}, errUnknownToken
	}
	return r.holders[found], nil
}

package gateway

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/store"
	"github.com/attestgate/attestgate/policy"
)

const (
	eventReaderAdded, eventReaderRevoked = "reader_added", "reader_revoked"
	defaultReaderTTL                     = 365 * 24 * time.Hour
)

func describeReader(s store.Secret) api.Reader {
	return api.Reader{ID: s.ID, Name: s.Name, Jurisdiction: s.Jurisdiction, CreatedAt: s.CreatedAt, ExpiresAt: s.ExpiresAt, Revoked: s.Revoked}
}

// readerEvent returns a new event about a reader. The caller holds g.mu.
func (g *Gateway) readerEvent(kind string, admin Admin, s store.Secret) store.Event {
	e := g.event(kind, "", admin.id)
	e.Subject, e.Reader = s.ID, &store.ReaderTerms{Name: s.Name, Jurisdiction: s.Jurisdiction}
	return e
}

func checkReaderRequest(req api.ReaderRequest) (*x509.CertificateRequest, error) {
	if err := policy.CheckName(req.Name); err != nil {
		return nil, api.Refuse(api.BadRequest, "name: %v", err)
	}
	if err := policy.CheckJurisdiction(req.Jurisdiction); err != nil {
		return nil, api.Refuse(api.BadRequest, "jurisdiction: %v", err)
	}
	if req.TTL < 0 || req.TTL > int64(maxTokenTTL.Seconds()) {
		return nil, api.Refuse(api.BadRequest, "a reader's certificate lasts between a second and ten years")
	}
	csr, err := x509.ParseCertificateRequest(req.CSR)
	if err != nil || csr.CheckSignature() != nil {
		return nil, api.Refuse(api.BadRequest, "csr: want a PKCS #10 certificate request, signed by its key")
	}
	if key, ok := csr.PublicKey.(*rsa.PublicKey); ok && key.N.BitLen() < 2048 {
		return nil, api.Refuse(api.BadRequest, "csr: an RSA key needs at least 2048 bits")
	}
	return csr, nil
}

// AddReader issues the certificate with which someone may follow the log.
func (g *Gateway) AddReader(ctx context.Context, admin Admin, req api.ReaderRequest) (issued api.IssuedReader, err error) {
	csr, err := checkReaderRequest(req)
	if err != nil {
		return issued, err
	}
	now := g.now().UTC()
	record := store.Secret{
		ID: strings.ToLower(rand.Text()[:12]), Role: store.Reader, Name: req.Name, Jurisdiction: req.Jurisdiction,
		CreatedAt: now, ExpiresAt: now.Add(cmp.Or(time.Duration(req.TTL)*time.Second, defaultReaderTTL)),
	}
	der, err := g.keys().Reader(record.ID, record.Name, csr.PublicKey, now, record.ExpiresAt)
	if err != nil {
		return issued, err
	}
	hash := sha256.Sum256(der)
	record.Hash = hash[:]
	var warnings []string
	err = g.update(ctx, func(c *store.Change) error {
		c.Secrets, c.Events = []store.Secret{record}, []store.Event{g.readerEvent(eventReaderAdded, admin, record)}
		if warnings = nil; !g.policy.HasReaders(req.Jurisdiction) {
			warnings = append(warnings, fmt.Sprintf("the policy's readers do not list %q, so this reader gets leaf hashes alone", req.Jurisdiction))
		}
		return nil
	}, nil)
	if err != nil {
		return issued, err
	}
	if g.config.Ledger.FollowListen == "" {
		warnings = append(warnings, "the gateway's ledger.follow_listen is not set, so no reader can connect")
	}
	return api.IssuedReader{
		Reader: describeReader(record), Certificate: string(certificatePEM(der)), CA: string(bundle(g.keys().GatewayCAs())),
		LedgerKey: strings.TrimSpace(g.keys().Ledger.Lines()), Warnings: warnings,
	}, nil
}

// Readers lists the readers, oldest first.
func (g *Gateway) Readers() []api.Reader {
	g.mu.RLock()
	defer g.mu.RUnlock()
	readers := []api.Reader{}
	for _, s := range g.secrets {
		if s.Role == store.Reader {
			readers = append(readers, describeReader(s))
		}
	}
	slices.SortFunc(readers, func(a, b api.Reader) int { return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID)) })
	return readers
}

// RevokeReader ends a reader at once.
func (g *Gateway) RevokeReader(ctx context.Context, admin Admin, id string) (api.Reader, error) {
	g.mu.Lock()
	record := g.secrets[id]
	if record.Role == store.Reader && !record.Revoked {
		record.Revoked = true
		g.secrets[id] = record
		g.unwritten.secrets, g.unwritten.events = append(g.unwritten.secrets, id), append(g.unwritten.events, g.readerEvent(eventReaderRevoked, admin, record))
	}
	g.mu.Unlock()
	if record.Role != store.Reader {
		return api.Reader{}, api.Refuse(api.NotFound, "no reader has the id %.40q", id)
	}
	return describeReader(record), g.flushRevocation(ctx)
}

// FollowTLS returns the settings with which to serve readers.
func (g *Gateway) FollowTLS() *tls.Config {
	config := g.TLS()
	config.MinVersion, config.ClientAuth, config.NextProtos = tls.VersionTLS13, tls.RequireAndVerifyClientCert, []string{"h2"}
	base := config.Clone()
	config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		current := base.Clone()
		current.ClientCAs = x509.NewCertPool()
		for _, ca := range g.keys().GatewayCAs() {
			current.ClientCAs.AddCert(ca)
		}
		return current, nil
	}
	return config
}

// reader returns the record of a certificate that is good at this moment, and the
// policy in force.
func (g *Gateway) reader(certificate *x509.Certificate) (store.Secret, *policy.Policy, error) {
	if err := g.Unconfirmed(); err != nil {
		return store.Secret{}, nil, err
	}
	hash := sha256.Sum256(certificate.Raw)
	g.mu.RLock()
	defer g.mu.RUnlock()
	record := g.secrets[certificate.Subject.SerialNumber]
	var err error
	switch {
	case record.Role != store.Reader || !bytes.Equal(record.Hash, hash[:]):
		err = api.Refuse(api.CredentialInvalid, "the certificate is not that of a reader of this gateway")
	case record.Revoked:
		err = api.Refuse(api.CredentialInvalid, "reader %q has been revoked", record.Name)
	case g.now().After(record.ExpiresAt):
		err = api.Refuse(api.CredentialInvalid, "the certificate of reader %q has expired", record.Name)
	}
	return record, g.policy, err
}

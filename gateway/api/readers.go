package api

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// A ReaderRequest asks for the certificate of someone who may follow the ledger.
type ReaderRequest struct {
	Name         string `json:"name"`
	Jurisdiction string `json:"jurisdiction"`
	// CSR is a PKCS #10 request in DER, of which only the key is used.
	CSR []byte `json:"csr"`
	// TTL is in seconds, and defaults to a year.
	TTL int64 `json:"ttl_seconds,omitempty"`
}

// A Reader may follow the ledger, and sees what the policy shows its jurisdiction.
type Reader struct {
	ID           string    `json:"id"`
	Name         string    `json:"name"`
	Jurisdiction string    `json:"jurisdiction"`
	CreatedAt    time.Time `json:"created_at"`
	ExpiresAt    time.Time `json:"expires_at"`
	Revoked      bool      `json:"revoked,omitempty"`
}

// An IssuedReader is a new reader with all that it needs besides its private key.
type IssuedReader struct {
	Reader
	// Certificate and CA, the gateway's, are PEM.
	Certificate string `json:"certificate"`
	CA          string `json:"ca"`
	LedgerKey   string `json:"ledger_key"`
	// Warnings say why the reader will see nothing as things stand.
	Warnings []string `json:"warnings,omitempty"`
}

// AddReader issues a reader's certificate.
func (c *Client) AddReader(ctx context.Context, req ReaderRequest) (*IssuedReader, error) {
	return post[IssuedReader](ctx, c, http.MethodPost, "/v1/admin/ledger/readers", nil, req)
}

// Readers lists the readers, oldest first.
func (c *Client) Readers(ctx context.Context) ([]Reader, error) {
	return list[Reader](ctx, c, "/v1/admin/ledger/readers")
}

// RevokeReader ends a reader, and its streams with it.
func (c *Client) RevokeReader(ctx context.Context, id string) (*Reader, error) {
	return do[Reader](ctx, c, call{method: http.MethodPost, path: "/v1/admin/ledger/readers/" + url.PathEscape(id) + "/revoke"})
}

package api

import (
	"context"
	"crypto/ecdsa"
	"net/http"

	"github.com/attestgate/attestgate/gateway/ledger/receipt"
)

// MaxUpload is the most batches in one [Upload], which must also fit [MaxBody].
const MaxUpload = 256

// An Upload carries signed batches to the ledger. They may be of keys that the node
// held earlier. Sending one again is harmless.
type Upload struct {
	Batches []receipt.Batch `json:"batches"`
}

// Uploaded says that every batch of an upload is durable, except those refused.
type Uploaded struct {
	Refused []RefusedBatch `json:"refused,omitempty"`
}

// A RefusedBatch is one that this gateway will never accept.
type RefusedBatch struct {
	// Index is its place in the upload.
	Index  int    `json:"index"`
	Code   Code   `json:"code"`
	Detail string `json:"detail"`
}

// Upload sends batches for the node that holds key. After an error, send them again.
func (c *Client) Upload(ctx context.Context, key *ecdsa.PrivateKey, upload Upload) (*Uploaded, error) {
	return post[Uploaded](ctx, c, http.MethodPost, "/v1/receipts", key, upload)
}

// Package follow reads a gateway's log as it grows, and hands on only what it has
// proven to be the log, with nothing left out.
//
// # Trust
//
// A follower trusts the ledger's key, and notices a second history from the point at
// which it began. It learns how many entries are withheld from it, and cannot tell
// whether policy required that.
package follow

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"

	"github.com/attestgate/attestgate/gateway/ledger/follow/followpb"
)

// maxPage leaves room for a full page that ends with the largest batch.
const maxPage = 16 << 20

// ErrUnavailable is wrapped by the errors after which following again may work.
var ErrUnavailable = errors.New("the gateway cannot be followed now")

// Follow connects to HOST:PORT, and calls handle with the proven entries of each page,
// which may be none. It returns the first error, be it handle's.
func (v *Verifier) Follow(ctx context.Context, address string, config *tls.Config, handle func([]Entry) error) error {
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials.NewTLS(config)),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 30 * time.Second}), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxPage)))
	if err != nil {
		return err
	}
	defer conn.Close() //nolint:errcheck // It was only read.
	stream, err := followpb.NewLedgerClient(conn).Follow(ctx, &followpb.FollowRequest{From: v.position.Next})
	if err != nil {
		return explain(err)
	}
	for {
		page, err := stream.Recv()
		if err != nil {
			return explain(err)
		}
		entries, err := v.Verify(page)
		if err == nil {
			err = handle(entries)
		}
		if err != nil {
			return err
		}
	}
}

func explain(err error) error {
	s := status.Convert(err)
	if s.Code() == codes.Unavailable || s.Code() == codes.ResourceExhausted {
		return fmt.Errorf("%w: %s", ErrUnavailable, s.Message())
	}
	return fmt.Errorf("the gateway ended the stream: %s", s.Message())
}

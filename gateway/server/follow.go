package server

import (
	"context"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	rpcstatus "google.golang.org/grpc/status"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/ledger/follow/followpb"
	"github.com/attestgate/attestgate/gateway/store"
)

// maxPerReader bounds a reader's streams, and the calls that it makes in a second.
const maxPerReader = 8

// ServeFollowers serves the ledger to its readers, by gRPC with mutual TLS, until ctx
// ends. Nothing else is served there, so the listener may face outsiders.
func ServeFollowers(ctx context.Context, g *gateway.Gateway, l net.Listener) error {
	rpc := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(g.FollowTLS())), grpc.ConnectionTimeout(10*time.Second), grpc.MaxRecvMsgSize(1<<10), grpc.WaitForHandlers(true),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, MaxConnectionIdle: time.Minute}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 10 * time.Second}),
	)
	followpb.RegisterLedgerServer(rpc, &followService{gateway: g, readers: newLimiter(maxPerReader, maxPerReader)})
	served := make(chan error, 1)
	go func() { served <- rpc.Serve(l) }()
	defer rpc.Stop()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
		return nil
	}
}

type followService struct {
	followpb.UnimplementedLedgerServer
	gateway *gateway.Gateway
	readers *limiter
}

func (f *followService) Follow(req *followpb.FollowRequest, stream grpc.ServerStreamingServer[followpb.Page]) error {
	var info credentials.TLSInfo
	if p, ok := peer.FromContext(stream.Context()); ok {
		info, _ = p.AuthInfo.(credentials.TLSInfo)
	}
	if len(info.State.VerifiedChains) == 0 {
		return rpcstatus.Error(codes.Unauthenticated, "a reader's certificate is needed")
	}
	certificate := info.State.PeerCertificates[0]
	done, ok := f.readers.enter(certificate.Subject.SerialNumber)
	if !ok {
		return rpcstatus.Errorf(codes.ResourceExhausted, "a reader may have %d streams, and open as many in a second", maxPerReader)
	}
	defer done()
	err := f.gateway.Follow(stream.Context(), certificate, req.GetFrom(), stream.Send)
	problem, ok := errors.AsType[*api.Problem](err)
	switch {
	case errors.Is(err, store.ErrDamaged):
		return rpcstatus.Error(codes.DataLoss, "the gateway's stored log is damaged")
	case !ok:
		return rpcstatus.Error(codes.Unavailable, "the stream has ended")
	case problem.Code == api.CredentialInvalid:
		return rpcstatus.Error(codes.Unauthenticated, problem.Detail)
	case problem.Code == api.NotFound:
		return rpcstatus.Error(codes.OutOfRange, problem.Detail)
	}
	return rpcstatus.Error(codes.Unavailable, problem.Detail)
}

package integration_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	extauthzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	managerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	authv3 "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	"github.com/goccy/go-yaml"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/attestgate/attestgate/gateway/api"
)

// envoyConfig reads the shipped file as Envoy's own types, and holds every message
// in it to Envoy's rules.
func (r *routed) envoyConfig(t *testing.T) *bootstrapv3.Bootstrap {
	t.Helper()
	pairs := append(slices.Clone(r.pairs), "10.0.0.5:8443", r.Address)
	for _, address := range slices.Clone(pairs) {
		pairs = append(pairs, strings.Replace(address, ":", ", port_value: ", 1))
	}
	path, err := r.Deploy("envoy/envoy.yaml", pairs...)
	check(t, err)
	data, err := os.ReadFile(path)
	check(t, err)
	data, err = yaml.YAMLToJSON(data)
	config := &bootstrapv3.Bootstrap{}
	check(t, errors.Join(err, protojson.Unmarshal(data, config)))
	check(t, protorange.Range(config.ProtoReflect(), func(v protopath.Values) error {
		if message, ok := v.Index(-1).Value.Interface().(protoreflect.Message); ok {
			if checked, ok := message.Interface().(interface{ ValidateAll() error }); ok {
				return checked.ValidateAll()
			}
		}
		return nil
	}))
	return config
}

// envoyCluster returns a cluster, its first address and its TLS settings.
func envoyCluster(t *testing.T, config *bootstrapv3.Bootstrap, name string) (*clusterv3.Cluster, string, *tls.Config) {
	t.Helper()
	clusters := config.GetStaticResources().GetClusters()
	c := clusters[slices.IndexFunc(clusters, func(c *clusterv3.Cluster) bool { return c.GetName() == name })]
	var upstream tlsv3.UpstreamTlsContext
	check(t, c.GetTransportSocket().GetTypedConfig().UnmarshalTo(&upstream))
	validation, roots := upstream.GetCommonTlsContext().GetValidationContext(), x509.NewCertPool()
	pem, err := os.ReadFile(validation.GetTrustedCa().GetFilename())
	check(t, err)
	roots.AppendCertsFromPEM(pem)
	socket := c.GetLoadAssignment().GetEndpoints()[0].GetLbEndpoints()[0].GetEndpoint().GetAddress().GetSocketAddress()
	return c, fmt.Sprint(socket.GetAddress(), ":", socket.GetPortValue()), &tls.Config{
		RootCAs: roots, ServerName: validation.GetMatchTypedSubjectAltNames()[0].GetMatcher().GetExact(),
		MaxVersion: tls.VersionTLS12, // Envoy's default towards an upstream
	}
}

// Envoy itself is not run: the test makes the calls that the file tells it to.
func TestEnvoy(t *testing.T) {
	r := newRouted(t)
	config := r.envoyConfig(t)
	var manager managerv3.HttpConnectionManager
	var filter extauthzv3.ExtAuthz
	var route extauthzv3.ExtAuthzPerRoute
	check(t, config.GetStaticResources().GetListeners()[1].GetFilterChains()[0].GetFilters()[0].GetTypedConfig().UnmarshalTo(&manager))
	check(t, manager.GetHttpFilters()[0].GetTypedConfig().UnmarshalTo(&filter))
	check(t, manager.GetRouteConfig().GetVirtualHosts()[0].GetTypedPerFilterConfig()[manager.GetHttpFilters()[0].GetName()].UnmarshalTo(&route))
	_, address, settings := envoyCluster(t, config, filter.GetGrpcService().GetEnvoyGrpc().GetClusterName())
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(credentials.NewTLS(settings)))
	check(t, err)
	defer conn.Close() //nolint:errcheck // The test is over.

	prepare := func() *authv3.CheckRequest {
		req := r.request(t, "http://"+r.guarded+"/model?part=1")
		check(t, r.nodes[0].Socket.Authorize(req))
		return &authv3.CheckRequest{Attributes: &authv3.AttributeContext{
			ContextExtensions: route.GetCheckSettings().GetContextExtensions(),
			Request: &authv3.AttributeContext_Request{Http: &authv3.AttributeContext_HttpRequest{
				Method: req.Method, Scheme: "http", Host: req.Host, Path: req.URL.RequestURI(),
				Headers: map[string]string{":path": req.URL.RequestURI(), "authorization": req.Header.Get("Authorization"), "dpop": req.Header.Get("DPoP")},
			}},
		}}
	}
	expect := func(req *authv3.CheckRequest, denial int, text string) {
		t.Helper()
		got, err := authv3.NewAuthorizationClient(conn).Check(t.Context(), req)
		check(t, errors.Join(err, got.ValidateAll()))
		if int(got.GetDeniedResponse().GetStatus().GetCode()) != denial || (got.GetStatus().GetCode() == 0) != (denial == 0) || !strings.Contains(got.String(), text) {
			t.Errorf("want denial %d with %s, got %v", denial, text, got)
		}
	}
	nodes, node, settings := envoyCluster(t, config, "nodes")
	r.client = &http.Client{Transport: &http.Transport{TLSClientConfig: settings, DisableKeepAlives: true}}
	expectHealth := func(want int) {
		t.Helper()
		if got := r.get(t, "https://"+node+nodes.GetHealthChecks()[0].GetHttpHealthCheck().GetPath()); got.status != want {
			t.Errorf("the health check: HTTP %d: %s", got.status, got.body)
		}
	}

	first, late := prepare(), prepare()
	expect(first, 0, `"gpu-1"`)
	expect(first, http.StatusUnauthorized, "proof_replayed")
	expect(&authv3.CheckRequest{}, http.StatusUnauthorized, "token_missing")
	expectHealth(http.StatusOK)
	r.run(t, 0, "nodes", "revoke", "gpu-1")
	expect(late, http.StatusForbidden, "node_revoked")
	awaitState(t, r.nodes[0], api.Denied)
	expectHealth(http.StatusServiceUnavailable)
}

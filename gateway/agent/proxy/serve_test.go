package proxy_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/attestgate/attestgate/gateway/agent/proxy"
	"github.com/attestgate/attestgate/integration/testenv"
)

func TestCertificateIsSwappedWithoutClosing(t *testing.T) {
	e := newStepper()
	r := start(t, e, proxy.Config{})
	config := r.tls()
	config.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
	first := r.open(t, client)
	r.node.renew(t)
	e.events <- "data\n"
	first.expect(t, "data\n")
	second := r.open(t, client)
	if second.TLS.DidResume || second.TLS.PeerCertificates[0].Equal(first.TLS.PeerCertificates[0]) {
		t.Error("a new connection is not shown the new certificate")
	}
}

func TestNoTrustedCertificateBeforeAdmission(t *testing.T) {
	r := start(t, http.NotFoundHandler(), proxy.Config{})
	r.node.certificate.Store(nil)
	if resp, err := r.client(1).Do(r.request(t, "/", nil)); err == nil {
		t.Error("a caller that verifies was served", resp.Body.Close())
	}
	trusting := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	resp, err := trusting.Do(r.request(t, proxy.HealthPath, nil))
	check(t, err)
	check(t, resp.Body.Close())
}

func TestClientCertificates(t *testing.T) {
	known, stranger, roots := newNode(t), newNode(t), x509.NewCertPool()
	roots.AddCert(known.keys.NodeCAs()[0])
	r := start(t, http.NotFoundHandler(), proxy.Config{ClientCAs: roots})
	for name, c := range map[string]struct {
		certificate *tls.Certificate
		served      bool
	}{"known": {known.Certificate(), true}, "stranger": {stranger.Certificate(), false}, "none": {&tls.Certificate{}, false}} {
		config := r.tls()
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return c.certificate, nil }
		resp, err := (&http.Transport{TLSClientConfig: config, DisableKeepAlives: true}).RoundTrip(r.request(t, "/", nil))
		if err == nil {
			check(t, resp.Body.Close())
		}
		if (err == nil) != c.served {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestShutdownDrains(t *testing.T) {
	e := newStepper()
	r := start(t, e, proxy.Config{ShutdownTimeout: time.Hour})
	s := r.open(t, r.client(2))
	r.stop()
	testenv.Eventually(t, "the health route fails", func() bool { h := r.health(t); return !h.Ready && h.Stopping && h.Running == 1 })
	e.events <- "last\n"
	close(e.events)
	if rest, err := io.ReadAll(s.lines); err != nil || string(rest) != "last\n" {
		t.Errorf("the stream ended with %q, %v", rest, err)
	}
	check(t, r.served())
}

func TestShutdownTimesOut(t *testing.T) {
	e := newStepper()
	r := start(t, e, proxy.Config{ShutdownTimeout: time.Millisecond})
	s := r.open(t, r.client(1))
	r.stop()
	check(t, r.served())
	if _, err := io.ReadAll(s.lines); err == nil {
		t.Error("a stream that was cut looks complete")
	}
	<-e.hungUp
}

package sim

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"io"
	"math/big"
	"net/http"
	"time"

	"golang.org/x/crypto/ocsp"
)

// A Service is one of the vendors' services.
type Service string

// The services.
const (
	KDS  Service = "kds"
	PCS  Service = "pcs"
	RIM  Service = "rim"
	OCSP Service = "ocsp"
)

// A Fault is how a service misbehaves. The zero value is a healthy service.
type Fault struct {
	// Delay comes before the answer.
	Delay time.Duration
	// Hang never answers.
	Hang bool
	// Status, if set, replaces the answer. With 429 comes "Retry-After: 1".
	Status int
	// Garbage answers 200 with a web page.
	Garbage bool
}

// SetFault sets the fault of the given services, or of all if none is given.
func (w *World) SetFault(f Fault, services ...Service) {
	if len(services) == 0 {
		services = []Service{KDS, PCS, RIM, OCSP}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range services {
		w.faults[s] = f
	}
}

// Requests returns the number of requests that a service has received.
func (w *World) Requests(s Service) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.requests[s]
}

// SetLifetime sets the time from an item's issue to its next update. It starts
// at a day.
func (w *World) SetLifetime(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lifetime = d
}

func (w *World) validity() (thisUpdate, nextUpdate time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := w.now().UTC().Truncate(time.Second)
	return now, now.Add(w.lifetime)
}

type revocation struct {
	at     time.Time
	reason int
}

// Revoke lists a device's Certificate, or [World.ASK] or [World.RIMSigner], as
// revoked from now on: for good, or else as certificateHold.
func (w *World) Revoke(c *x509.Certificate, hold bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	reason := ocsp.KeyCompromise
	if hold {
		reason = ocsp.CertificateHold
	}
	w.revoked[c] = revocation{w.now(), reason}
}

// Unrevoke stops listing a certificate.
func (w *World) Unrevoke(c *x509.Certificate) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.revoked, c)
}

// revocations returns the CRL entries of one issuer.
func (w *World) revocations(issuer *authority) []x509.RevocationListEntry {
	w.mu.Lock()
	defer w.mu.Unlock()
	var entries []x509.RevocationListEntry
	for c, r := range w.revoked {
		if string(c.RawIssuer) == string(issuer.cert.RawSubject) {
			entries = append(entries, x509.RevocationListEntry{SerialNumber: c.SerialNumber, RevocationTime: r.at, ReasonCode: r.reason})
		}
	}
	return entries
}

func (w *World) crl(issuer *authority) []byte {
	list := &x509.RevocationList{SignatureAlgorithm: issuer.cert.SignatureAlgorithm, RevokedCertificateEntries: w.revocations(issuer)}
	list.ThisUpdate, list.NextUpdate = w.validity()
	list.Number = big.NewInt(list.ThisUpdate.Unix())
	return must(x509.CreateRevocationList(rand.Reader, list, issuer.cert, issuer.key))
}

// ServeHTTP serves every vendor's paths at one address, with OCSP at /ocsp.
func (w *World) ServeHTTP(rw http.ResponseWriter, r *http.Request) { w.routes.ServeHTTP(rw, r) }

// An answer returns a reply's body, or nil for 404.
type answer func(http.Header, *http.Request) []byte

func (w *World) newRoutes() http.Handler {
	mux := http.NewServeMux()
	route := func(service Service, pattern string, a answer) {
		mux.HandleFunc(pattern, func(rw http.ResponseWriter, r *http.Request) { w.serve(service, a, rw, r) })
	}
	route(KDS, "GET /{key}/v1/{product}/cert_chain", w.amd.serveChain)
	route(KDS, "GET /{key}/v1/{product}/crl", w.amd.serveCRL)
	route(KDS, "GET /{key}/v1/{product}/{chip}", w.amd.serveVCEK)
	route(PCS, "GET /tdx/certification/v4/tcb", w.intel.serveTCBInfo)
	route(PCS, "GET /tdx/certification/v4/qe/identity", w.intel.serveIdentity)
	route(PCS, "GET /sgx/certification/v4/pckcrl", w.intel.servePCKCRL)
	route(PCS, "GET /sgx/certification/v4/rootcacrl", w.intel.serveRootCRL)
	route(RIM, "GET /v1/rim/{id}", w.nvidia.serveRIM)
	route(OCSP, "POST /ocsp", w.nvidia.serveOCSP)
	return mux
}

func (w *World) serve(service Service, a answer, rw http.ResponseWriter, r *http.Request) {
	w.mu.Lock()
	w.requests[service]++
	fault := w.faults[service]
	w.mu.Unlock()
	// The server notices a hang-up only once the body is read. A short one does not parse.
	question, _ := io.ReadAll(io.LimitReader(r.Body, 4096))
	r.Body = io.NopCloser(bytes.NewReader(question))
	if fault.Hang {
		<-r.Context().Done()
		return
	}
	select {
	case <-time.After(fault.Delay):
	case <-r.Context().Done():
		return
	}
	if fault.Status != 0 {
		if fault.Status == http.StatusTooManyRequests {
			rw.Header().Set("Retry-After", "1")
		}
		http.Error(rw, http.StatusText(fault.Status), fault.Status)
		return
	}
	body := []byte("<html><body>Down for maintenance</body></html>")
	if !fault.Garbage {
		body = a(rw.Header(), r)
	}
	if body == nil {
		http.NotFound(rw, r)
		return
	}
	_, _ = rw.Write(body) // a caller that has gone cannot be told
}

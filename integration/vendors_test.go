package integration_test

import (
	"bytes"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/crypto/ocsp"
)

// recordedVendors serves recorded collateral in the formats of AMD's KDS,
// Intel's PCS and NVIDIA's RIM and OCSP services. Like them, it gives an item
// only to a request that names it.
type recordedVendors struct {
	// files are the collateral, by the names that the recordings give them.
	files map[string][]byte

	mu       sync.Mutex
	requests int
	served   []string
}

func (v *recordedVendors) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name := v.find(r)
	body, held := v.files[name]
	v.mu.Lock()
	if v.requests++; held {
		v.served = append(v.served, name)
	}
	v.mu.Unlock()
	chain := url.PathEscape(string(v.files[strings.TrimSuffix(name, path.Ext(name))+"_issuer_chain.pem"]))
	switch {
	case !held:
		http.NotFound(w, r)
		return
	case name == "tcb_info.json":
		w.Header().Set("TCB-Info-Issuer-Chain", chain)
	case name == "qe_identity.json":
		w.Header().Set("SGX-Enclave-Identity-Issuer-Chain", chain)
	case name == "pck_crl.der":
		w.Header().Set("SGX-PCK-CRL-Issuer-Chain", chain)
	case name == "root_crl.der":
		body = hex.AppendEncode(nil, body) // as a PCCS serves it
	case path.Ext(name) == ".xml":
		encoded, _ := json.Marshal(body) //nolint:errchkjson // Bytes always encode.
		body = fmt.Appendf(nil, `{"id":%q,"rim":%s,"rim_format":"TCG"}`, path.Base(r.URL.Path), encoded)
	}
	_, _ = w.Write(body) // the verdict shows a reply that was lost
}

// tally returns the number of requests, and the files that were served.
func (v *recordedVendors) tally() (requests int, served []string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.requests, slices.Clone(v.served)
}

var rimVersion = regexp.MustCompile(`colloquialVersion="([^"]+)"`)

// find returns the name of the file that a request asks for.
func (v *recordedVendors) find(r *http.Request) string {
	dir, last := path.Split(r.URL.Path)
	switch amd := strings.HasPrefix(dir, "/vcek/v1/") || strings.HasPrefix(dir, "/vlek/v1/"); {
	case amd && last == "cert_chain":
		return "chain.pem"
	case amd && last == "crl":
		return "crl.der"
	case amd:
		chip, _ := hex.DecodeString(last)
		if c, err := x509.ParseCertificate(v.files["vcek.der"]); err == nil && len(chip) >= 8 && bytes.Contains(c.RawTBSCertificate, chip) {
			return "vcek.der"
		}
	case r.URL.Path == "/tdx/certification/v4/tcb":
		if bytes.Contains(bytes.ToLower(v.files["tcb_info.json"]), []byte(`"fmspc":"`+strings.ToLower(r.FormValue("fmspc"))+`"`)) {
			return "tcb_info.json"
		}
	case r.URL.Path == "/tdx/certification/v4/qe/identity":
		return "qe_identity.json"
	case r.URL.Path == "/sgx/certification/v4/pckcrl":
		return "pck_crl.der"
	case r.URL.Path == "/sgx/certification/v4/rootcacrl":
		return "root_crl.der"
	case dir == "/v1/rim/":
		return v.matching(func(file []byte) bool {
			version := rimVersion.FindSubmatch(file)
			return version != nil && strings.HasSuffix(strings.ReplaceAll(last, ".", ""), "_"+strings.ReplaceAll(string(version[1]), ".", ""))
		})
	case r.URL.Path == "/ocsp":
		body, _ := io.ReadAll(r.Body) // a short one does not parse
		if asked, err := ocsp.ParseRequest(body); err == nil {
			return v.matching(func(file []byte) bool {
				_, err := ocsp.ParseResponseForCert(file, &x509.Certificate{SerialNumber: asked.SerialNumber}, nil)
				return err == nil
			})
		}
	}
	return ""
}

func (v *recordedVendors) matching(match func(file []byte) bool) string {
	for name, file := range v.files {
		if match(file) {
			return name
		}
	}
	return ""
}

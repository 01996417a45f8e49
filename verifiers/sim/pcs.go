package sim

import (
	"crypto/elliptic"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/attestgate/attestgate/verifiers"
)

// Level is the security version of every part of a new TDX platform. A module
// or a quoting enclave one level below it is OutOfDate, and two below has no level.
const Level = 5

var (
	fmspc    = []byte{0x51, 0x1a, 0x7e, 0xd0, 0, 0}
	qeSigner = measure("quoting enclave signer")[:32]
)

type intel struct {
	world                    *World
	root, platformCA, signer *authority

	mu              sync.Mutex
	standard, early evaluation
}

type evaluation struct {
	number     int
	status     verifiers.TCBStatus
	advisories []string
}

func (i *intel) evaluationFor(r *http.Request) evaluation {
	i.mu.Lock()
	defer i.mu.Unlock()
	if r.URL.Query().Get("update") == "early" {
		return i.early
	}
	return i.standard
}

func (i *intel) init(w *World) {
	i.world, i.standard = w, evaluation{20, verifiers.UpToDate, []string{}}
	i.early = i.standard
	i.root = w.newAuthority(nil, "Intel SGX Root CA", newKey(elliptic.P256()))
	i.platformCA = w.newAuthority(i.root, "Intel SGX PCK Platform CA", newKey(elliptic.P256()))
	i.signer = w.issue(i.root, leafTemplate("Intel SGX TCB Signing"), newKey(elliptic.P256()))
}

// SetTDXStatus publishes a TCB evaluation that gives every platform a status.
// The first evaluation has the number 20.
func (w *World) SetTDXStatus(number int, status verifiers.TCBStatus, advisories ...string) {
	w.AnnounceTDXStatus(number, status, advisories...)
	w.intel.mu.Lock()
	defer w.intel.mu.Unlock()
	w.intel.standard = w.intel.early
}

// AnnounceTDXStatus publishes an evaluation only to those who ask for the early one.
func (w *World) AnnounceTDXStatus(number int, status verifiers.TCBStatus, advisories ...string) {
	w.intel.mu.Lock()
	defer w.intel.mu.Unlock()
	w.intel.early = evaluation{number, status, append([]string{}, advisories...)}
}

// svnLevels are the levels of a module or an enclave.
var svnLevels = fmt.Sprintf(`[{"tcb":{"isvsvn":%d},"tcbDate":"2026-01-01T00:00:00Z","tcbStatus":"UpToDate"},`+
	`{"tcb":{"isvsvn":%d},"tcbDate":"2025-01-01T00:00:00Z","tcbStatus":"OutOfDate","advisoryIDs":["SIM-SA-00001"]}]`, Level, Level-1)

// document signs a JSON object, given its fields after the common ones.
func (i *intel) document(e evaluation, header http.Header, chainHeader, key, id string, version int, fields string) []byte {
	issued, next := i.world.validity()
	content := fmt.Sprintf(`{"id":%q,"version":%d,"issueDate":%q,"nextUpdate":%q,"tcbEvaluationDataNumber":%d,%s}`,
		id, version, issued.Format(time.RFC3339), next.Format(time.RFC3339), e.number, fields)
	digest := sha256.Sum256([]byte(content))
	header.Set(chainHeader, url.PathEscape(string(chainPEM(i.signer, i.root))))
	return fmt.Appendf(nil, `{%q:%s,"signature":"%x"}`, key, content, signRaw(i.signer.key, digest[:]))
}

func (i *intel) serveTCBInfo(header http.Header, r *http.Request) []byte {
	if !strings.EqualFold(r.URL.Query().Get("fmspc"), hex.EncodeToString(fmspc)) {
		return nil
	}
	components := func(first int) string {
		svn := fmt.Sprintf(`{"svn":%d},`, Level)
		return "[" + strings.TrimSuffix(strings.Repeat(svn, first)+strings.Repeat(`{"svn":0},`, 16-first), ",") + "]"
	}
	module := fmt.Sprintf(`"mrsigner":"%X","attributes":"0000000000000000","attributesMask":"FFFFFFFFFFFFFFFF"`, make([]byte, 48))
	e := i.evaluationFor(r)
	return i.document(e, header, "TCB-Info-Issuer-Chain", "tcbInfo", "TDX", 3, fmt.Sprintf(
		`"fmspc":"%X","pceId":"0000","tcbType":0,"tdxModule":{%s},"tdxModuleIdentities":[{"id":"TDX_01",%[2]s,"tcbLevels":%s}],`+
			`"tcbLevels":[{"tcb":{"sgxtcbcomponents":%s,"pcesvn":%d,"tdxtcbcomponents":%s},"tcbDate":"2026-01-01T00:00:00Z","tcbStatus":%q,"advisoryIDs":%s}]`,
		fmspc, module, svnLevels, components(16), Level, components(3), e.status, must(json.Marshal(e.advisories))))
}

func (i *intel) serveIdentity(header http.Header, r *http.Request) []byte {
	e := i.evaluationFor(r)
	return i.document(e, header, "SGX-Enclave-Identity-Issuer-Chain", "enclaveIdentity", "TD_QE", 2, fmt.Sprintf(
		`"miscselect":"00000000","miscselectMask":"FFFFFFFF","attributes":"11000000000000000000000000000000",`+
			`"attributesMask":"FBFFFFFFFFFFFFFF0000000000000000","mrsigner":"%X","isvprodid":2,"tcbLevels":%s`, qeSigner, svnLevels))
}

func (i *intel) servePCKCRL(header http.Header, _ *http.Request) []byte {
	header.Set("SGX-PCK-CRL-Issuer-Chain", url.PathEscape(string(chainPEM(i.platformCA, i.root))))
	return i.world.crl(i.platformCA)
}

// serveRootCRL answers in hex, as a PCCS does.
func (i *intel) serveRootCRL(http.Header, *http.Request) []byte {
	return hex.AppendEncode(nil, i.world.crl(i.root))
}

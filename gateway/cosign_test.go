package gateway

import (
	"crypto/ed25519"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/torchwood"
	"golang.org/x/mod/sumdb/note"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/ledger"
)

// A lenientWitness cosigns whatever it is sent, unless a test has it misbehave.
type lenientWitness struct {
	WitnessConfig
	key   ledger.Witness
	fault atomic.Pointer[http.HandlerFunc]
}

func newWitness(t *testing.T, name string) *lenientWitness {
	_, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	signer, err := torchwood.NewCosignatureSigner(name, private)
	check(t, err)
	w := new(lenientWitness)
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a short one fails below
		if fault := w.fault.Load(); fault != nil {
			(*fault)(out, r)
		} else if parts := strings.Split(string(body), "\n\n"); len(parts) == 3 {
			signed, _ := note.Sign(&note.Note{Text: parts[1] + "\n"}, signer) // an empty answer is a failure
			fmt.Fprint(out, strings.TrimPrefix(string(signed), parts[1]+"\n\n"))
		}
	}))
	t.Cleanup(server.Close)
	w.WitnessConfig = WitnessConfig{URL: server.URL, Key: signer.Verifier().String()}
	w.key, err = ledger.ParseWitness(w.Key)
	check(t, err)
	return w
}

func witnessedBy(witnesses ...*lenientWitness) func(*Config) {
	return func(c *Config) {
		c.Ledger.CosignEvery = 20 * time.Millisecond
		for _, w := range witnesses {
			c.Ledger.Witnesses = append(c.Ledger.Witnesses, w.WitnessConfig)
		}
	}
}

func (r *rig) awaitCheckpoints(what string, done func(api.Checkpoints) bool) (heads api.Checkpoints) {
	r.t.Helper()
	eventually(r.t, what, func() bool {
		var err error
		heads, err = r.Checkpoint(r.t.Context())
		check(r.t, err)
		return done(heads)
	})
	return heads
}

func TestFailingWitnessIsNamedAndStopsNothing(t *testing.T) {
	good, bad := newWitness(t, "good.example"), newWitness(t, "bad.example")
	r := newRig(t, witnessedBy(good, bad))
	both := func(c api.Checkpoints) bool { return len(c.Latest.Cosignatures) == 2 && len(c.Failing) == 0 }
	s := r.machine("a", "tpm").scribe()
	cosigned := r.awaitCheckpoints("two cosignatures", both).Latest

	answer := func(status int, text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, text, status) }
	}
	for want, fault := range map[string]http.HandlerFunc{
		"does not know this log": answer(http.StatusNotFound, ""),
		"another history":        answer(http.StatusUnprocessableEntity, ""),
		"rolled back":            answer(http.StatusConflict, "1000"),
		"HTTP 500":               answer(http.StatusInternalServerError, "oh"),
		"no valid cosignature":   answer(http.StatusOK, cosigned.Note), // for a smaller log
	} {
		bad.fault.Store(&fault)
		r.accept(s.batch(1))
		r.awaitCheckpoints(want, func(c api.Checkpoints) bool {
			return len(c.Failing) == 1 && strings.Contains(c.Failing[0].Error, want) && len(c.Latest.Cosignatures) == 1
		})
	}
	heads, err := r.Checkpoint(t.Context())
	check(t, err)
	equal(t, "the failing witness's last checkpoint", heads.Cosigned[1].Size, cosigned.Size)

	bad.fault.Store(nil)
	opened, err := r.keys().Ledger.Open(r.awaitCheckpoints("two cosignatures again", both).Latest.Note, good.key, bad.key)
	check(t, err)
	equal(t, "cosignatures on the note", len(opened.Cosignatures), 2)
	checked, err := r.Ledger().Check(t.Context(), nil, []ledger.Witness{bad.key})
	check(t, err)
	equal(t, "cosigned by the given witness", []int64{int64(len(checked.Cosigned)), checked.Cosigned[0].Size}, []int64{1, opened.Size})
	r.halt()
	editDatabase(t, r.dir, `UPDATE cosigned SET checkpoint = (SELECT checkpoint FROM log_head)`)
	fails(t, errOf(r.Ledger().Check(t.Context(), nil, nil)), "has been replaced")
}

package gateway

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/ledger"
	"github.com/attestgate/attestgate/verifiers/input"
)

const (
	cosignTimeout  = 10 * time.Second
	maxWitnesses   = 32
	maxCosignature = 16 << 10
)

// LedgerConfig says who outside the gateway watches its log.
type LedgerConfig struct {
	Witnesses []WitnessConfig `yaml:"witnesses"`
	// CosignEvery is how often witnesses are sent the checkpoint, if it is new.
	CosignEvery time.Duration `yaml:"cosign_every"`
	// FollowListen, if set, is where readers follow the log.
	FollowListen string `yaml:"follow_listen"`
}

// WitnessConfig names a server of C2SP's tlog-witness protocol.
type WitnessConfig struct {
	// URL is what comes before /add-checkpoint.
	URL string `yaml:"url"`
	// Key is its cosignature/v1 verifier key.
	Key    string `yaml:"key"`
	CAFile string `yaml:"ca_file"`
}

func (c LedgerConfig) check(offline bool, require func(ok bool, path, format string, args ...any)) {
	_, _, err := net.SplitHostPort(c.FollowListen)
	require(err == nil || c.FollowListen == "", "ledger.follow_listen", "want an address such as :8445, got %q", c.FollowListen)
	require(c.CosignEvery >= 10*time.Millisecond, "ledger.cosign_every", "want at least 10ms")
	const path = "ledger.witnesses"
	require(!offline || len(c.Witnesses) == 0, path, "a gateway with offline: true calls no witness; remove one of the two")
	require(len(c.Witnesses) <= maxWitnesses, path, "want at most %d", maxWitnesses)
	names := map[string]bool{}
	for _, w := range c.Witnesses {
		u, err := url.Parse(w.URL)
		require(err == nil && (u.Scheme == "https" || u.Scheme == "http") && u.Host != "" && u.RawQuery == "" && u.Fragment == "", path,
			"want a url such as https://witness.example, got %.100q", w.URL)
		witness, err := ledger.ParseWitness(w.Key)
		if require(err == nil, path, "%v", err); err == nil {
			require(!names[witness.Name()], path, "%.100q is listed twice", witness.Name())
			names[witness.Name()] = true
		}
	}
}

// A cosigner is the client of one witness.
type cosigner struct {
	ledger.Witness
	url  string
	http *http.Client
	// known is the size that the witness is believed to hold, which it corrects, and
	// done is set once its cosignature for that size is stored.
	known  int64
	done   bool
	origin string
	// failure is nil unless the last attempt failed.
	failure atomic.Pointer[string]
}

func newCosigners(configs []WitnessConfig) (all []*cosigner, err error) {
	for _, w := range configs {
		transport := &http.Transport{Proxy: http.ProxyFromEnvironment, IdleConnTimeout: time.Minute, TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12}}
		c := &cosigner{url: strings.TrimRight(w.URL, "/") + "/add-checkpoint", http: &http.Client{
			Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}}
		if c.Witness, err = ledger.ParseWitness(w.Key); err != nil {
			return nil, err
		}
		if w.CAFile != "" {
			if transport.TLSClientConfig.RootCAs, err = readRoots(w.CAFile); err != nil {
				return nil, fmt.Errorf("the ca_file of witness %q: %w", c.Name(), err)
			}
		}
		all = append(all, c)
	}
	return all, nil
}

func readRoots(path string) (*x509.CertPool, error) {
	data, err := input.ReadFile(path)
	if err != nil {
		return nil, err
	}
	roots, err := input.Certificates(data, 1024)
	pool := x509.NewCertPool()
	for _, root := range roots {
		pool.AddCert(root)
	}
	return pool, err
}

// keepCosigning sends every witness the same checkpoint in each round, so that their
// cosignatures can stand on one note. No write waits for it.
func (g *Gateway) keepCosigning(ctx context.Context) {
	if len(g.cosigners) == 0 {
		return
	}
	tick := time.NewTicker(g.config.Ledger.CosignEvery)
	defer tick.Stop()
	for {
		head, readErr := g.Ledger().Checkpoint(ctx)
		var round sync.WaitGroup
		for _, c := range g.cosigners {
			round.Go(func() {
				err := readErr
				if err == nil {
					err = g.cosign(ctx, c, head)
				}
				if ctx.Err() == nil {
					g.noteCosigning(c, err)
				}
			})
		}
		round.Wait()
		select {
		case <-tick.C:
		case <-ctx.Done():
			return
		}
	}
}

func (g *Gateway) noteCosigning(c *cosigner, err error) {
	if err == nil {
		if c.failure.Swap(nil) != nil {
			g.log.Info("a witness cosigns again", "witness", c.Name())
		}
	} else if c.failure.Swap(new(err.Error())) == nil {
		g.log.Warn("a witness does not cosign", "witness", c.Name(), "error", err)
	}
}

// An otherSize is a witness's word on the size that it holds: after a restart of the
// gateway, a lost answer, or another gateway's call.
type otherSize int64

func (s otherSize) Error() string { return fmt.Sprintf("it holds a log of %d entries", int64(s)) }

func (g *Gateway) cosign(ctx context.Context, c *cosigner, head ledger.Checkpoint) (err error) {
	if c.origin != head.Origin { // to a witness, a new key is a new log
		c.origin, c.known, c.done = head.Origin, 0, false
	}
	if c.done && c.known == head.Size {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, cosignTimeout)
	defer cancel()
	c.done = false
	for range 3 {
		if c.known > head.Size {
			if head, err = g.Ledger().Checkpoint(ctx); err != nil {
				return err
			}
		}
		if known := c.known; known > head.Size {
			c.known = 0 // so that it is asked again
			return fmt.Errorf("it has cosigned %d entries, and the log has %d: the database was rolled back, or another gateway has its key", known, head.Size)
		}
		var note string
		note, err = g.askWitness(ctx, c, head)
		if size, ok := errors.AsType[otherSize](err); ok {
			c.known = int64(size)
			continue
		}
		if err == nil {
			c.known, err = head.Size, g.store.SaveCosigned(ctx, c.String(), head.Size, note)
			c.done = err == nil
		}
		break
	}
	return err
}

// askWitness returns a checkpoint with the witness's cosignature, once that is checked.
func (g *Gateway) askWitness(ctx context.Context, c *cosigner, head ledger.Checkpoint) (string, error) {
	proof, err := g.Ledger().Consistency(ctx, c.known, head.Size)
	if err != nil {
		return "", err
	}
	body := fmt.Sprintf("old %d\n", c.known)
	for _, hash := range proof {
		body += base64.StdEncoding.EncodeToString(hash[:]) + "\n"
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, strings.NewReader(body+"\n"+head.Note))
	if err != nil {
		return "", err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxCosignature))
	if err != nil {
		return "", err
	}
	answer := strings.TrimSpace(string(data))
	switch size, err := strconv.ParseUint(answer, 10, 63); {
	case resp.StatusCode == http.StatusConflict && err == nil:
		return "", otherSize(size)
	case resp.StatusCode == http.StatusForbidden || resp.StatusCode == http.StatusNotFound:
		return "", fmt.Errorf("it does not know this log (HTTP %d); give its operator the key in %s", resp.StatusCode, LedgerKeyFile)
	case resp.StatusCode == http.StatusUnprocessableEntity:
		return "", errors.New("it has cosigned another history of this log (HTTP 422)")
	case resp.StatusCode != http.StatusOK:
		return "", fmt.Errorf("it answered HTTP %d: %.200q", resp.StatusCode, answer)
	}
	// A witness may sign with several keys. Only the configured one is kept.
	for line := range strings.SplitSeq(answer, "\n") {
		if cosigned, err := g.keys().Ledger.Open(head.Note+line+"\n", c.Witness); err == nil && len(cosigned.Cosignatures) == 1 && cosigned.Root == head.Root {
			return cosigned.Note, nil
		}
	}
	return "", errors.New("its answer holds no valid cosignature by the configured key")
}

// addCosigned fills in what the configured witnesses have said.
func (g *Gateway) addCosigned(ctx context.Context, reply *api.Checkpoints) error {
	if len(g.cosigners) == 0 {
		return nil
	}
	var witnesses []ledger.Witness
	for _, c := range g.cosigners {
		witnesses = append(witnesses, c.Witness)
		if failure := c.failure.Load(); failure != nil {
			reply.Failing = append(reply.Failing, api.WitnessFailure{Witness: c.Name(), Error: *failure})
		}
	}
	notes, err := g.Ledger().Cosigned(ctx)
	if err != nil {
		return err
	}
	for _, note := range notes {
		next, err := g.keys().Ledger.Open(note, witnesses...)
		if err != nil || len(next.Cosignatures) == 0 {
			continue // it is a former witness's, or damage that a check will name
		}
		i := slices.IndexFunc(reply.Cosigned, func(c ledger.Checkpoint) bool { return c.Root == next.Root })
		if i < 0 {
			reply.Cosigned = append(reply.Cosigned, next)
			continue
		}
		for line := range strings.Lines(note) {
			if !strings.Contains(reply.Cosigned[i].Note, line) {
				reply.Cosigned[i].Note += line
			}
		}
		reply.Cosigned[i].Cosignatures = append(reply.Cosigned[i].Cosignatures, next.Cosignatures...)
	}
	slices.SortFunc(reply.Cosigned, func(a, b ledger.Checkpoint) int { return cmp.Compare(b.Size, a.Size) })
	return nil
}

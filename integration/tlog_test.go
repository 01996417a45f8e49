package integration_test

import (
	"crypto/ed25519"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/tessera/client"
	"golang.org/x/crypto/ssh"
	sshagent "golang.org/x/crypto/ssh/agent"
	"golang.org/x/mod/sumdb/note"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/integration/internal/rig"
	"github.com/attestgate/attestgate/integration/testenv"
	"github.com/attestgate/attestgate/verifiers/input"
)

func (f *testFarm) dataFile(t *testing.T, name string) string {
	t.Helper()
	text, err := input.ReadSecret(filepath.Join(f.Data, name))
	check(t, err)
	return text
}

func TestTesseraReadsTheTiles(t *testing.T) {
	f, ctx := newFarm(t, ""), t.Context()
	n := f.batcher(t, "a")
	root, err := url.Parse(f.URL() + "/log/")
	check(t, err)
	tiles, err := client.NewHTTPFetcher(root, f.Admin.HTTP())
	check(t, err)
	credential := "Bearer " + f.dataFile(t, gateway.CredentialFile)
	tiles.SetAuthorizationHeader(credential)
	key, err := note.NewVerifier(f.dataFile(t, gateway.LedgerKeyFile))
	check(t, err)

	earlier, _, _, err := client.FetchCheckpoint(ctx, tiles.ReadCheckpoint, key, key.Name())
	check(t, err)
	n.send(t, 256)
	n.send(t, 256) // which makes full and partial tiles, on two levels
	head, _, _, err := client.FetchCheckpoint(ctx, tiles.ReadCheckpoint, key, key.Name())
	check(t, err)
	if earlier.Size == 0 || head.Size != earlier.Size+512 {
		t.Fatalf("the log grew from %d to %d", earlier.Size, head.Size)
	}
	proofs, err := client.NewProofBuilder(ctx, head.Size, tiles.ReadTile)
	check(t, err)
	path, err := proofs.ConsistencyProof(ctx, earlier.Size, head.Size)
	check(t, err)
	check(t, proof.VerifyConsistency(rfc6962.DefaultHasher, earlier.Size, head.Size, path, earlier.Hash, head.Hash))
	var leaves [][]byte
	for i := range uint64(3) {
		bundle, err := client.GetEntryBundle(ctx, tiles.ReadEntryBundle, i, head.Size)
		check(t, err)
		leaves = append(leaves, bundle.Entries...)
	}
	for i := range head.Size {
		path, err := proofs.InclusionProof(ctx, i)
		check(t, err)
		check(t, proof.VerifyInclusion(rfc6962.DefaultHasher, i, head.Size, rfc6962.DefaultHasher.HashLeaf(leaves[i]), path, head.Hash))
	}
	found, err := f.Admin.Receipt(ctx, n.ids[300])
	check(t, err)
	if r := found.Records[0]; string(leaves[r.Index]) != string(r.Leaf) {
		t.Error("a receipt's leaf is not the one in the bundle")
	}

	for _, path := range []string{"0/002", "0/002.p/255", "0/003.p/1", "1/000", "2/000.p/1", "9/000", "entries/002", "0/0", "0/x000/000", "0/000.p/256", "8/0/000", "-1/000", "0/x999/x999/x999/x999/x999/x999/999"} {
		req := f.request(t, root.String()+"tile/"+path)
		req.Header.Set("Authorization", credential)
		f.send(t, req).refusal(t, http.StatusNotFound, api.NotFound)
	}
	f.get(t, root.String()+"tile/entries/000").refusal(t, http.StatusUnauthorized, api.CredentialInvalid)
}

// sshAgent serves a new key as litewitness wants it.
func sshAgent(t *testing.T) (socket, fingerprint string) {
	public, private, err := ed25519.GenerateKey(nil)
	check(t, err)
	ring := sshagent.NewKeyring()
	check(t, ring.Add(sshagent.AddedKey{PrivateKey: private}))
	socket = filepath.Join(testenv.ShortDir(t), "agent")
	l, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	check(t, err)
	t.Cleanup(func() { l.Close() })
	go func() {
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			_ = sshagent.ServeAgent(ring, conn) // it ends with the witness
		}
	}()
	key, err := ssh.NewPublicKey(public)
	check(t, err)
	return socket, ssh.FingerprintSHA256(key)
}

func TestLitewitnessCosignsOneHistory(t *testing.T) {
	f, tools := newFarm(t, ""), t.TempDir()
	_, err := rig.Program{Path: "go"}.Output(t.Context(), "build", "-o", tools, "filippo.io/torchwood/cmd/litewitness", "filippo.io/torchwood/cmd/witnessctl")
	check(t, err)
	tool := func(name string) rig.Program { return rig.Program{Path: filepath.Join(tools, name), Dir: tools} }
	logKey := f.dataFile(t, gateway.LedgerKeyFile)
	origin, _, _ := strings.Cut(logKey, "+")
	run(t, tool("witnessctl"), 0, "add-log", "-origin", origin)
	run(t, tool("witnessctl"), 0, "add-key", "-origin", origin, "-key", logKey)
	socket, fingerprint := sshAgent(t)
	address, err := rig.FreeAddress(t.Context())
	check(t, err)
	witness := start(t, tool("litewitness"), "listening", "-name", "witness.example", "-ssh-agent", socket, "-key", fingerprint, "-listen", address)
	key := regexp.MustCompile(`vkey="?([^\s"]+)`).FindStringSubmatch(witness.Stderr())[1]
	await := func(what string, done func(*api.Checkpoints) bool) {
		testenv.Eventually(t, what, func() bool {
			heads, err := f.Admin.Checkpoints(t.Context())
			return err == nil && done(heads)
		})
	}
	cosigned := func(c *api.Checkpoints) bool { return len(c.Latest.Cosignatures) == 1 }

	n := f.batcher(t, "a")
	mentions(t, f.run(t, 1, "ledger", "check", "--witness", key).Stdout, "no checkpoint that \"witness.example\" cosigned")
	stop(t, f.Gateway)
	check(t, os.CopyFS(f.Path("backup"), os.DirFS(f.Data)))
	f.Settings = fmt.Sprintf("ledger: {cosign_every: 50ms, witnesses: [{url: 'http://%s', key: '%s'}]}", address, key)
	for range 2 { // after its restart the gateway must learn what the witness holds
		check(t, f.Serve(t.Context()))
		await("the witness cosigns", cosigned)
		n.client.HTTP().CloseIdleConnections()
		n.send(t, 3)
		await("the witness cosigns a larger log", cosigned)
		mentions(t, f.run(t, 0, "ledger", "checkpoint").Stdout, "\n— witness.example ")
		f.Gateway.Kill()
	}
	mentions(t, f.run(t, 0, "ledger", "check", "--witness", key).Stdout, "by witness.example")

	check(t, os.RemoveAll(f.Data))
	check(t, os.Rename(f.Path("backup"), f.Data))
	check(t, f.Serve(t.Context()))
	failing := func(text string) func(*api.Checkpoints) bool {
		return func(c *api.Checkpoints) bool {
			return len(c.Failing) == 1 && strings.Contains(c.Failing[0].Error, text)
		}
	}
	await("the rollback shows", failing("rolled back"))
	n.client.HTTP().CloseIdleConnections()
	n.send(t, 9)
	await("the other history shows", failing("another history"))
	mentions(t, f.run(t, 0, "ledger", "checkpoint").Stderr, "witness.example does not cosign")
}

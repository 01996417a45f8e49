package integration_test

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/attestgate/attestgate/gateway/ledger/receipt"
	"github.com/attestgate/attestgate/integration/testenv"
)

// varying matches what differs between two replies of llama-server to one request.
var varying = regexp.MustCompile(`chatcmpl-\w+|"(created|\w+_ms|\w+_per_second)":[^,}]+`)

func TestReceiptsOfLlamaServer(t *testing.T) {
	const prompt, outputTokens = "zebras quietly audit the ledger", 7
	llama := testenv.Program(t, "llama-server")
	f := newFarm(t, "")
	f.EngineURL = startLlama(t, llama)
	n := f.node(t, "gpu-1", stopAtOnce)
	post := func(address, body string) reply {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, address, strings.NewReader(body))
		check(t, err)
		req.Header.Set("Content-Type", "application/json")
		return f.send(t, req)
	}
	type call struct {
		request, counts string
		reply
	}
	var calls []call
	f.Gateway.Kill() // so that the spool can be searched too
	logs := f.Gateway.Stderr()
	text := fmt.Sprintf(`"prompt":%q`, prompt)
	for path, input := range map[string]string{
		"/v1/chat/completions": fmt.Sprintf(`"messages":[{"role":"user","content":%q}]`, prompt), "/v1/completions": text, "/completion": text,
	} {
		request := func(options string) string {
			return fmt.Sprintf(`{%s,"max_tokens":%d,"temperature":0,"ignore_eos":true,"cache_prompt":false%s}`, input, outputTokens, options)
		}
		whole := fromJSON[struct {
			Timings struct {
				Prompt int `json:"prompt_n"`
			}
		}](t, post(f.EngineURL+path, request("")).body)
		for _, options := range []string{"", `,"stream":true`, `,"stream":true,"stream_options":{"include_usage":true}`} {
			direct, got := post(f.EngineURL+path, request(options)), post("https://"+n.Address+path, request(options))
			if varying.ReplaceAllString(got.body, "") != varying.ReplaceAllString(direct.body, "") {
				t.Errorf("%s%s: the engine gives\n%s\nand the caller got\n%s", path, options, direct.body, got.body)
			}
			calls = append(calls, call{request(options), fmt.Sprintf("completed %d %d tiny", whole.Timings.Prompt, outputTokens), got})
		}
	}
	// Here the prompt is in every place from which an error might repeat it.
	bad := fmt.Sprintf(`{"model":%q,"messages":%[1]q}`, prompt)
	calls = append(calls, call{bad, "failed - - tiny", post("https://"+n.Address+"/v1/chat/completions?q="+strings.Fields(prompt)[0], bad)})
	_, err := reported(t, n)
	check(t, err)
	written := filesUnder(t, n.SpoolDir)
	check(t, f.Serve(t.Context()))
	stop(t, n.Process)

	count := func(n *uint64) string {
		if n == nil {
			return "-"
		}
		return fmt.Sprint(*n)
	}
	secrets := []string{strings.Fields(prompt)[0]}
	for _, c := range calls {
		found := f.inLedger(t, uuid.MustParse(c.header.Get(receipt.IDHeader)))
		salt, err := hex.DecodeString(c.header.Get(receipt.SaltHeader))
		if check(t, err); found == nil {
			t.Fatalf("%s has no receipt", c.request)
		}
		record, r := found.Content, found.Content.Receipt
		if got := fmt.Sprint(r.Outcome, " ", count(r.PromptTokens), " ", count(r.OutputTokens), " ", record.Model); got != c.counts || r.Status != c.status {
			t.Errorf("%s: the receipt says %q and HTTP %d, want %q and %d", c.request, got, r.Status, c.counts, c.status)
		}
		if record.Node != n.Name || record.Jurisdiction != "EU" || record.State != "admitted" || record.Verdict == (receipt.Hash{}) {
			t.Errorf("the receipt's standing is %+v", record.Standing)
		}
		request, response := receipt.Salt(salt).Request(), receipt.Salt(salt).Response()
		fmt.Fprint(request, c.request)
		fmt.Fprint(response, c.body)
		if receipt.Hash(request.Sum(nil)) != r.Request || receipt.Hash(response.Sum(nil)) != r.Response {
			t.Errorf("%s: the receipt does not commit to what the caller sent and got", c.request)
		}
		secrets = append(secrets, string(salt), hex.EncodeToString(salt))
		written["the ledger's record "+record.ID.String()] = found.Inclusion.Record // the database compresses it
	}
	maps.Copy(written, filesUnder(t, f.Program.Dir))
	maps.Copy(written, filesUnder(t, f.Dir))
	written["the logs"] = []byte(logs + f.Gateway.Stdout() + f.Gateway.Stderr() + n.Process.Stdout() + n.Process.Stderr())
	for name, data := range written {
		for _, secret := range secrets {
			if bytes.Contains(data, []byte(secret)) {
				t.Errorf("%s holds %q", name, secret)
			}
		}
	}
}

package weights_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/attestgate/attestgate/gateway/weights"
)

// A doomed job runs in a process of its own, which dies by SIGKILL part-way.
type doomed struct {
	Step, From, To string
	Release        *release
}

const doomedVariable = "WEIGHTS_TEST_DOOMED"

func TestMain(m *testing.M) {
	if job := os.Getenv(doomedVariable); job != "" {
		fmt.Println("the job was not killed:", runDoomed(job))
		os.Exit(1)
	}
	os.Exit(m.Run())
}

func runDoomed(encoded string) error {
	var job doomed
	if err := json.Unmarshal([]byte(encoded), &job); err != nil {
		return err
	}
	die := func() error { return syscall.Kill(os.Getpid(), syscall.SIGKILL) }
	progress := func(done, total int64) {
		if done > total/2 && job.Step != "register" {
			panic(die())
		}
	}
	if r := job.Release; r != nil {
		return weights.Open(context.Background(), job.From, job.To, r.Manifest, r.Key, weights.OpenOptions{Progress: progress})
	}
	register := func(context.Context, weights.Manifest, weights.Key) (string, int, error) { panic(die()) }
	return weights.Seal(context.Background(), job.From, job.To, weights.SealOptions{Register: register, Progress: progress})
}

func (job doomed) run(t *testing.T) {
	t.Helper()
	encoded, err := json.Marshal(job)
	must(t, err)
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env = append(os.Environ(), doomedVariable+"="+string(encoded))
	if out, err := cmd.CombinedOutput(); err == nil || err.Error() != "signal: killed" {
		t.Fatalf("the job ended with %v: %s", err, out)
	}
}

func TestKilledOpenLeavesNoPlaintext(t *testing.T) {
	r := seal(t, model().write(t), 1)
	eachTarget(t, func(t *testing.T, parent, target string) {
		job := doomed{From: r.Dir, To: target, Release: &r}
		job.run(t)
		wantTree(t, parent, tree{})
		must(t, weights.Remove(target, r.Manifest))
		wantEmpty(t, parent)

		job.run(t)
		must(t, r.openTo(t, target))
		wantTree(t, target, model())
	})
}

func TestKilledSealLooksUnfinished(t *testing.T) {
	source := model().write(t)
	eachTarget(t, func(t *testing.T, parent, out string) {
		for _, step := range []string{"encrypt", "register"} {
			doomed{Step: step, From: source, To: out}.run(t)
			for name := range readTree(t, parent) {
				if !strings.Contains(name, ".attestgate-partial/") || strings.HasSuffix(name, "sealed.json") {
					t.Errorf("a kill at %q left %s", step, name)
				}
			}
		}
		r := release{Dir: out}
		must(t, weights.Seal(t.Context(), source, out, r.options(1)))
		if got := readTree(t, parent); len(got) != len(model())+1 {
			t.Errorf("%d files are left, want the model's and the index", len(got))
		}
		wantTree(t, r.open(t), model())
	})
}

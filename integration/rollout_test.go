package integration_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/integration/internal/rig"
	"github.com/attestgate/attestgate/integration/testenv"
)

// typing returns the program with a terminal as its input, on which a line has been typed.
func typing(t *testing.T, p rig.Program, line string) rig.Program {
	t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	t.Cleanup(func() { keyboard.Close() })
	check(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	check(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(t, err)
	t.Cleanup(func() { terminal.Close() })
	_, err = keyboard.WriteString(line + "\n")
	check(t, err)
	p.Stdin = terminal
	return p
}

func TestAMassEvictionIsPlannedAskedAndRolledBack(t *testing.T) {
	f := newFarm(t, "")
	first, _ := f.node(t, "gpu-1"), f.node(t, "gpu-2")
	check(t, os.WriteFile(f.Path("next.yaml"), []byte(strings.Replace(f.Policy(), "count: 1", "count: 2", 1)), 0o600))
	check(t, os.WriteFile(f.Path("viewer"), []byte(f.run(t, 0, "credentials", "create", "ci", "--role", "read-only").Stdout), 0o600))
	mentions(t, f.run(t, 1, "policy", "rollback").Stderr, "no policy was applied before")

	plan := []string{"evict 2 in pool h100-eu: gpu-1, gpu-2", "number of GPUs: want 2, got 1", "a mass eviction: 2 of 2"}
	mentions(t, f.run(t, 0, "policy", "plan", "next.yaml", "--credential-file", "viewer").Stdout, plan...)
	mentions(t, f.run(t, 1, "policy", "apply", "next.yaml", "--yes", "--credential-file", "viewer").Stderr, string(api.WrongRole))
	mentions(t, f.run(t, 1, "policy", "apply", "next.yaml").Stderr, "--yes")
	mentions(t, run(t, typing(t, f.Program, "no"), 1, "policy", "apply", "next.yaml").Stdout, plan...)
	if got := f.run(t, 0, "policy", "show").Stdout; got != f.Policy() {
		t.Fatalf("the policy has changed:\n%s", got)
	}
	mentions(t, run(t, typing(t, f.Program, "yes"), 0, "policy", "apply", "next.yaml").Stdout, "held by the brake")
	mentions(t, f.run(t, 1, "doctor", "gateway").Stdout, "the brake holds", "policy rollback")

	mentions(t, f.run(t, 0, "policy", "rollback").Stdout, "admit 2")
	awaitState(t, first, api.Admitted)
	history := fromJSON[[]api.PolicyVersion](t, f.run(t, 0, "policy", "history", "--json").Stdout)
	if len(history) != 3 || history[2].Digest != history[0].Digest || history[1].Digest == history[0].Digest {
		t.Errorf("the history: %+v", history)
	}
	mentions(t, f.run(t, 0, "policy", "show", "2").Stdout, "count: 2")
	mentions(t, f.run(t, 1, "policy", "rollback", "4").Stderr, "no such version")
	mentions(t, f.run(t, 0, "doctor", "gateway").Stdout, "2 may serve")
	f.Gateway.Kill()
	mentions(t, f.run(t, 1, "doctor", "gateway").Stdout, "cannot reach", "attestgate serve")
}

func TestDoctorOnANode(t *testing.T) {
	t.Parallel()
	s, state := newSite(t), testenv.MemoryDir(t)
	doctor := func(status int, more ...string) string {
		t.Helper()
		return s.run(t, status, append([]string{"doctor", "node", "--gateway", s.url, "--join-token-file", "join.token", "--name", "edge-1", "--state-dir", state}, more...)...).Stdout
	}
	mentions(t, doctor(0, "--tpm", s.tpm.Socket), "it gives a quote", "EK is certified by", "clock", "may attest in pool edge", "none answers")
	mentions(t, doctor(1, "--tpm", "join.token"), "fail  tpm")
	start(t, s.Program, "pending_approval", s.agent(state)...)
	mentions(t, doctor(1, "--tpm", s.tpm.Socket), "waits for approval", "nodes approve edge-1")
	s.run(t, 0, "join-token", "revoke", s.read(t, "join.token"))
	mentions(t, doctor(1, "--tpm", s.tpm.Socket), string(api.JoinTokenRevoked))
}

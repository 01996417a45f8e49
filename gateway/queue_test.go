package gateway

import (
	"sync"
	"testing"

	"github.com/attestgate/attestgate/gateway/api"
)

// busy takes every core until the result is called.
func (r *rig) busy() (free func()) {
	for range cap(r.queue.cores) {
		r.queue.cores <- struct{}{}
	}
	return sync.OnceFunc(func() {
		for range cap(r.queue.cores) {
			<-r.queue.cores
		}
	})
}

// queued starts an attestation, and returns once it waits for a core.
func (r *rig) queued(m *machine) (result func() error) {
	waiting := func() int {
		r.queue.mu.Lock()
		defer r.queue.mu.Unlock()
		return r.queue.waiting
	}
	before := waiting()
	result = background(m.attest)
	eventually(r.t, "a place in the queue", func() bool { return waiting() > before })
	return result
}

func TestQueueShedsNewcomersFirst(t *testing.T) {
	r := newRig(t, func(c *Config) { c.Limits.Queue = 4 })
	fleet := r.fleet("tpm", 3)
	free := r.busy()
	results := []func() error{r.queued(r.machine("a", "tpm")), r.queued(r.machine("b", "tpm"))}
	refused(t, r.machine("c", "tpm").attest(), api.Overloaded)
	refused(t, errOf(r.Appraise(t.Context(), api.AppraisalRequest{Nonce: "00"})), api.Overloaded)
	refused(t, r.Room(false), api.Overloaded)
	check(t, r.Room(true))

	results = append(results, r.queued(fleet[0]), r.queued(fleet[1]))
	refused(t, fleet[2].attest(), api.Overloaded)
	refused(t, r.Room(true), api.Overloaded)
	r.wantState(api.Admitted, "", fleet...)

	free()
	for _, result := range results {
		check(t, result())
	}
	check(t, r.Room(false))
}

func TestOneNodeCannotFillTheQueue(t *testing.T) {
	r := newRig(t, func(c *Config) { c.Limits.Queue = maxPerNode + 1 })
	fleet := r.fleet("tpm", 2)
	free := r.busy()
	var results []func() error
	for range maxPerNode {
		results = append(results, r.queued(fleet[0]))
	}
	equal(t, "it has another place", r.queue.enter("tpm-0"), false)
	results = append(results, r.queued(fleet[1]))
	free()
	for _, result := range results {
		check(t, result())
	}
}

package main

import (
	"cmp"
	"context"
	crand "crypto/rand"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/attestgate/attestgate/gateway/agent"
	"github.com/attestgate/attestgate/gateway/agent/recorder"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
	"github.com/attestgate/attestgate/integration/internal/farm"
)

// writers are agents in this process, each with its own key, spool and connection.
// Only the requests that their receipts describe are made up.
type writers struct {
	farm      *farm.Farm
	agents    []*agent.Agent
	recorders []*recorder.Recorder
	weights   receipt.Hash
	offered   uint64
	stop      context.CancelFunc
	running   sync.WaitGroup
}

// startWriters returns once every node may serve. Close them even after an error.
func startWriters(ctx context.Context, f *farm.Farm, count int) (*writers, error) {
	w := &writers{farm: f, weights: randomHash()}
	ctx, w.stop = context.WithCancel(ctx)
	for i := range count {
		name := fmt.Sprintf("gpu-%03d", i)
		a, err := agent.New(agent.Config{Gateway: f.URL(), JoinToken: f.JoinToken, Name: name, Collectors: f.NewMachine(name).Devices()})
		if err != nil {
			return w, err
		}
		w.agents = append(w.agents, a)
		w.running.Go(func() { a.Run(ctx) })
		if err := farm.Until(ctx, name+" is admitted", func() bool { return a.Status().State.Serving() }); err != nil {
			return w, err
		}
		r, err := a.OpenRecorder(recorder.Config{Dir: f.Path("spool-" + name)})
		if err != nil {
			return w, err
		}
		w.recorders = append(w.recorders, r)
	}
	return w, nil
}

func (w *writers) close() (err error) {
	for _, r := range w.recorders {
		err = errors.Join(err, r.Close())
	}
	w.stop()
	w.running.Wait()
	for _, a := range w.agents {
		err = errors.Join(err, a.Close())
	}
	return err
}

// record records receipts by the clock, on random nodes, up to a count or the end of ctx.
func (w *writers) record(ctx context.Context, count, perSecond int) (ids []receipt.ID, err error) {
	for start := time.Now(); len(ids) < count && pause(ctx, 5*time.Millisecond) == nil; {
		for due := min(count, int(time.Since(start).Seconds()*float64(perSecond))); len(ids) < due; {
			ticket, err := w.recorders[rand.N(len(w.recorders))].Reserve(1)
			if err != nil {
				return nil, err
			}
			record := w.newReceipt(ticket.Standing)
			ticket.Commit(record)
			ids = append(ids, record.ID)
		}
	}
	w.offered += uint64(len(ids))
	return ids, nil
}

// offer records receipts, and returns their ids once the ledger has them all.
func (w *writers) offer(ctx context.Context, count, perSecond int) ([]receipt.ID, error) {
	ids, err := w.record(ctx, count, perSecond)
	return ids, cmp.Or(err, ctx.Err(), awaitRecords(ctx, w.farm.Admin, w.offered))
}

func awaitRecords(ctx context.Context, admin *api.Client, count uint64) error {
	return farm.Until(ctx, "the ledger has every receipt", func() bool {
		time.Sleep(100 * time.Millisecond)
		runs, _ := admin.Runs(ctx, "") // it is asked again
		var logged uint64
		for _, run := range runs {
			logged += run.Records
		}
		return logged == count
	})
}

// newReceipt fills every field, with values that compress no better than real ones.
func (w *writers) newReceipt(standing receipt.Standing) receipt.Record {
	standing.Model, standing.Weights = "llama-3.3-70b-instruct@4", &w.weights
	end := time.Now()
	start := end.Add(-time.Second - rand.N(20*time.Second))
	return receipt.Record{
		ID: receipt.NewID(), Start: start.UnixNano(), End: end.UnixNano(), Standing: standing,
		Receipt: &receipt.Receipt{
			Outcome: receipt.Completed, Status: http.StatusOK, FirstByte: start.Add(rand.N(time.Second)).UnixNano(),
			PromptTokens: new(rand.Uint64N(8000)), OutputTokens: new(rand.Uint64N(2000)), Request: randomHash(), Response: randomHash(),
		},
	}
}

func randomHash() (h receipt.Hash) {
	crand.Read(h[:])
	return h
}

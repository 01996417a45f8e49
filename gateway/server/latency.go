package server

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/attestgate/attestgate/gateway/api"
)

const (
	latencyStep, latencySteps = 10 * time.Second, 180
	// maxSamples bounds what the median of one step is taken from.
	maxSamples = 4096
)

// latencies sum up the last half hour of attestations, for the console.
type latencies struct {
	mu    sync.Mutex
	steps []api.Latency
	// samples are those of the last step, in order.
	samples []float64
}

func (l *latencies) add(now time.Time, took time.Duration) {
	ms, at := math.Round(took.Seconds()*1e4)/10, now.UTC().Truncate(latencyStep)
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.steps) == 0 || at.After(l.steps[len(l.steps)-1].At) {
		l.steps, l.samples = append(l.steps[max(0, len(l.steps)+1-latencySteps):], api.Latency{At: at}), l.samples[:0]
	}
	if i, _ := slices.BinarySearch(l.samples, ms); len(l.samples) < maxSamples {
		l.samples = slices.Insert(l.samples, i, ms)
	}
	step := &l.steps[len(l.steps)-1]
	step.Count, step.MedianMS, step.MaxMS = step.Count+1, l.samples[len(l.samples)/2], max(step.MaxMS, ms)
}

func (l *latencies) recent(now time.Time) []api.Latency {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(append([]api.Latency{}, l.steps...), func(step api.Latency) bool { return now.Sub(step.At) > latencySteps*latencyStep })
}

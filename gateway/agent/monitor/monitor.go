// Package monitor serves an agent's Prometheus metrics, and its readiness if it has no
// proxy. No label comes from a request.
//
// # Trust
//
// It is open to anyone who can connect, and shows the node's state and how busy it is.
package monitor

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/attestgate/attestgate/gateway/agent"
	"github.com/attestgate/attestgate/gateway/agent/proxy"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/internal/gauges"
)

// A Node is an [agent.Agent], or what stands for one.
type Node interface {
	Status() agent.Status
	Attestations() (passed, failed int64)
}

func counter(name, help, result string, read func() int64) prometheus.Collector {
	return prometheus.NewCounterFunc(prometheus.CounterOpts{Name: name, Help: help, ConstLabels: prometheus.Labels{"result": result}}, func() float64 { return float64(read()) })
}

func registry(node Node, p *proxy.Proxy) *prometheus.Registry {
	const attestations, attestationsHelp = "attestgate_agent_attestations_total", "Attestations by result."
	const requests, requestsHelp = "attestgate_agent_requests_total", "Inference requests, by whether the node's state let them pass."
	r := prometheus.NewRegistry()
	r.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		counter(attestations, attestationsHelp, "passed", func() int64 { passed, _ := node.Attestations(); return passed }),
		counter(attestations, attestationsHelp, "failed", func() int64 { _, failed := node.Attestations(); return failed }),
		gauges.Collector(func(set gauges.Setter) {
			s := node.Status()
			for _, state := range api.States() {
				set("attestgate_agent_state", "1 for the node's state.", gauges.Of(s.State == state), "state", string(state))
			}
			set("attestgate_agent_lease_left_seconds", "Time left of the node's lease.", float64(s.LeaseLeftSeconds))
		}))
	if p == nil {
		return r
	}
	r.MustRegister(
		counter(requests, requestsHelp, "passed", func() int64 { passed, _ := p.Requests(); return passed }),
		counter(requests, requestsHelp, "refused", func() int64 { _, refused := p.Requests(); return refused }),
		gauges.Collector(func(set gauges.Setter) {
			h := p.Health()
			set("attestgate_agent_engine_up", "1 while the engine answers.", gauges.Of(h.Engine == "up"))
			set("attestgate_agent_running_requests", "Requests that the engine is working on.", float64(h.Running))
			if s := h.Receipts; s != nil {
				set("attestgate_agent_spool_bytes", "Receipts on disk.", float64(s.WaitingBytes), "condition", "waiting")
				set("attestgate_agent_spool_bytes", "Receipts on disk.", float64(s.SetAsideBytes), "condition", "set_aside")
				set("attestgate_agent_receipts_blocked", "1 while requests are refused because receipts cannot be kept.", gauges.Of(s.Refusing != ""))
				set("attestgate_agent_receipts_lost", "Receipts of this run that could not be kept.", float64(s.Lost))
			}
		}))
	return r
}

// Serve answers /metrics, /livez and /readyz until ctx ends. The proxy may be nil.
func Serve(ctx context.Context, l net.Listener, node Node, p *proxy.Proxy) error {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry(node, p), promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /livez", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if p == nil && !node.Status().State.Serving() || p != nil && !p.Health().Ready {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	srv := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute}
	defer context.AfterFunc(ctx, func() { _ = srv.Close() })() // Serve reports it
	if err := srv.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

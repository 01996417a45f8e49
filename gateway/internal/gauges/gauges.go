// Package gauges reads Prometheus gauges from a program's own state at each scrape.
package gauges

import "github.com/prometheus/client_golang/prometheus"

// A Setter gives one gauge's value. Its labels are names and values in turn.
type Setter func(name, help string, value float64, labels ...string)

// A Collector sets every gauge that has a value now.
type Collector func(Setter)

// Describe implements [prometheus.Collector]. It promises no fixed set.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements [prometheus.Collector].
func (c Collector) Collect(out chan<- prometheus.Metric) {
	c(func(name, help string, value float64, labels ...string) {
		constant := prometheus.Labels{}
		for i := 0; i+1 < len(labels); i += 2 {
			constant[labels[i]] = labels[i+1]
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, constant), prometheus.GaugeValue, value)
	})
}

// Of returns 1 for true.
func Of(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

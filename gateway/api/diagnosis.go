package api

import (
	"context"
	"net/http"
	"time"
)

// A Diagnosis is the checks of a gateway or a node.
type Diagnosis struct {
	Checks []Check `json:"checks"`
}

// A Severity is the outcome of a [Check].
type Severity string

// The outcomes.
const (
	CheckOK   Severity = "ok"
	CheckWarn Severity = "warn"
	CheckFail Severity = "fail"
)

// A Check is one finding, and what to do about it.
type Check struct {
	Status  Severity `json:"status"`
	Topic   string   `json:"topic"`
	Finding string   `json:"finding"`
	Remedy  string   `json:"remedy,omitempty"`
}

// OK adds a check that found nothing amiss.
func (d *Diagnosis) OK(topic, finding string) {
	d.Checks = append(d.Checks, Check{CheckOK, topic, finding, ""})
}

// Warn adds something that needs attention.
func (d *Diagnosis) Warn(topic, finding, remedy string) {
	d.Checks = append(d.Checks, Check{CheckWarn, topic, finding, remedy})
}

// Fail adds something that keeps nodes out, or soon will.
func (d *Diagnosis) Fail(topic, finding, remedy string) {
	d.Checks = append(d.Checks, Check{CheckFail, topic, finding, remedy})
}

// Diagnose has the gateway check itself.
func (c *Client) Diagnose(ctx context.Context) (*Diagnosis, error) {
	return do[Diagnosis](ctx, c, call{method: http.MethodGet, path: "/v1/admin/diagnosis"})
}

// Latency sums up the attestations that one gateway answered in ten seconds.
type Latency struct {
	At       time.Time `json:"at"`
	Count    int       `json:"count"`
	MedianMS float64   `json:"median_ms"`
	MaxMS    float64   `json:"max_ms"`
}

// Package snpdev collects an SEV-SNP report inside a guest, through
// configfs-tsm or, before Linux 6.7, /dev/sev-guest.
package snpdev

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/google/go-configfs-tsm/configfs/configfsi"
	"github.com/google/go-sev-guest/client"

	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/internal/tsm"
	"github.com/attestgate/attestgate/verifiers/snp"
)

// A Collector collects this machine's report. Use [New].
type Collector struct {
	configfs configfsi.Client
	path     string
	device   func() client.Device
}

// New returns a Collector. It touches no device.
func New() *Collector {
	return &Collector{path: "/dev/sev-guest", device: newDevice}
}

// Kind implements [verifiers.Collector].
func (*Collector) Kind() verifiers.Kind { return verifiers.SNP }

// Collect implements [verifiers.Collector].
func (c *Collector) Collect(_ context.Context, nonce []byte) (verifiers.Evidence, error) {
	var data [64]byte
	if err := verifiers.FitNonce(data[:], nonce); err != nil {
		return verifiers.Evidence{}, err
	}
	report, table, err := tsm.Get(c.configfs, tsm.SEV, data)
	if _, statErr := os.Stat(c.path); err != nil && statErr == nil {
		report, table, err = c.fromDevice(data)
	} else if errors.Is(err, verifiers.ErrAbsent) {
		err = fmt.Errorf("%w, and there is no %s", err, c.path)
	}
	if err != nil {
		return verifiers.Evidence{}, err
	}
	// The host writes the table. Without a usable one, the verifier asks AMD.
	certificates, _ := snp.ParseCertificateTable(table)
	return verifiers.Evidence{SNP: []verifiers.SNPEvidence{{Report: report, Certificates: certificates}}}, nil
}

//nolint:staticcheck // The QuoteProvider that replaces these calls cannot be given a device.
func (c *Collector) fromDevice(data [64]byte) (report, table []byte, err error) {
	device := c.device()
	if err := device.Open(c.path); err != nil {
		return nil, nil, err
	}
	defer func() { err = errors.Join(err, device.Close()) }()
	if report, table, err = client.GetRawExtendedReport(device, data); err != nil {
		// Many hosts do not implement the extended request.
		report, err = client.GetRawReport(device, data)
	}
	return report, table, err
}

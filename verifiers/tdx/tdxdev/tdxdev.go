// Package tdxdev collects a TDX quote and its event log inside a guest, through
// configfs-tsm or, on older vendor kernels, /dev/tdx_guest.
package tdxdev

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/google/go-configfs-tsm/configfs/configfsi"
	"github.com/google/go-tdx-guest/client"

	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/internal/tsm"
)

// A Collector collects this machine's quote. Use [New].
type Collector struct {
	configfs      configfsi.Client
	path, logPath string
	device        func() client.Device
}

// New returns a Collector. It touches no device.
func New() *Collector {
	return &Collector{path: "/dev/tdx_guest", logPath: "/sys/firmware/acpi/tables/data/CCEL", device: newDevice}
}

// Kind implements [verifiers.Collector].
func (*Collector) Kind() verifiers.Kind { return verifiers.TDX }

// Collect implements [verifiers.Collector].
func (c *Collector) Collect(_ context.Context, nonce []byte) (verifiers.Evidence, error) {
	var data [64]byte
	if err := verifiers.FitNonce(data[:], nonce); err != nil {
		return verifiers.Evidence{}, err
	}
	quote, _, err := tsm.Get(c.configfs, tsm.TDX, data)
	if _, statErr := os.Stat(c.path); err != nil && statErr == nil {
		var deviceErr error
		if quote, deviceErr = c.fromDevice(data); deviceErr == nil {
			err = nil
		} else {
			err = fmt.Errorf("%s: %w (and through configfs-tsm: %s)", c.path, deviceErr, err.Error())
		}
	} else if errors.Is(err, verifiers.ErrAbsent) {
		err = fmt.Errorf("%w, and there is no %s", err, c.path)
	}
	if err == nil && len(quote) == 0 {
		err = errors.New("the host returned an empty quote; its quote generation service may be down")
	}
	if err != nil {
		return verifiers.Evidence{}, err
	}
	log, err := os.ReadFile(c.logPath)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return verifiers.Evidence{}, err
	}
	return verifiers.Evidence{TDX: []verifiers.TDXEvidence{{Quote: quote, EventLog: log}}}, nil
}

func (c *Collector) fromDevice(data [64]byte) (quote []byte, err error) {
	device := c.device()
	if err := device.Open(c.path); err != nil {
		return nil, err
	}
	quote, err = client.GetRawQuote(device, data)
	return quote, errors.Join(err, device.Close())
}

package tdxdev

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-tdx-guest/client"
	"github.com/google/go-tdx-guest/client/linuxabi"

	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
)

// A guestDevice stands in for /dev/tdx_guest. Without quote, the host has no
// quoting service.
type guestDevice struct {
	quote func(data []byte, level int) (quote, aux []byte)
	open  bool
}

func (d *guestDevice) Open(string) error { d.open = true; return nil }
func (d *guestDevice) Close() error      { d.open = false; return nil }

func (d *guestDevice) Ioctl(_ uintptr, argument any) (uintptr, error) {
	switch req := argument.(type) {
	case *linuxabi.TdxReportReq:
		copy(req.TdReport[128:], req.ReportData[:])
	case *linuxabi.TdxQuoteReq:
		buffer, _ := req.Buffer.(*linuxabi.TdxQuoteHdr)
		if d.quote == nil {
			buffer.Status = linuxabi.GetQuoteServiceUnavailable
			break
		}
		quote, _ := d.quote(buffer.Data[128:192], 0)
		buffer.OutLen = uint32(copy(buffer.Data[:], quote))
	}
	return 0, nil //nolint:nilnil // An ioctl returns zero on success.
}

func newCollector(t *testing.T, configfs *vt.Configfs, device *guestDevice) *Collector {
	t.Helper()
	dir := t.TempDir()
	c := &Collector{configfs: configfs, path: filepath.Join(dir, "tdx_guest"), logPath: filepath.Join(dir, "CCEL"), device: func() client.Device { return device }}
	if device != nil {
		vt.Must(os.Create(c.path)).Close()
	}
	return c
}

func TestCollect(t *testing.T) {
	v := vt.NewVendors(t)
	guest, s := v.NewTDX("image"), v.Suite(t)
	quote := func(data []byte, _ int) (quote, aux []byte) {
		return vt.Must(guest.Collect(t.Context(), data)).TDX[0].Quote, nil
	}
	for name, c := range map[string]struct {
		configfs vt.Configfs
		device   *guestDevice
		log      []byte
		events   int
	}{
		"configfs":       {configfs: vt.Configfs{Provider: "tdx_guest", Report: quote}, log: vt.Collect(t, guest).TDX[0].EventLog, events: 5},
		"without a CCEL": {configfs: vt.Configfs{Provider: "tdx_guest", Report: quote}},
		"device":         {device: &guestDevice{quote: quote}},
	} {
		t.Run(name, func(t *testing.T) {
			collector := newCollector(t, &c.configfs, c.device)
			if c.log != nil {
				if err := os.WriteFile(collector.logPath, c.log, 0o600); err != nil {
					t.Fatal(err)
				}
			}
			claims := vt.Claims[*verifiers.TDXClaims](t, vt.Authentic(t, s, vt.Collect(t, collector), 1).Devices)
			if len(claims.Events) != c.events {
				t.Errorf("got %d events, want %d", len(claims.Events), c.events)
			}
			if c.configfs.Entries != 0 || c.device != nil && c.device.open {
				t.Error("an entry or the device was left open")
			}
		})
	}
}

func TestAbsentOrUnusable(t *testing.T) {
	collect := func(configfs vt.Configfs, device *guestDevice) error {
		_, err := newCollector(t, &configfs, device).Collect(t.Context(), vt.Nonce())
		return err
	}
	for _, provider := range []string{"sev_guest", ""} {
		if err := collect(vt.Configfs{Provider: provider}, nil); !errors.Is(err, verifiers.ErrAbsent) {
			t.Errorf("provider %q: got %v, want ErrAbsent", provider, err)
		}
	}
	nothing := func([]byte, int) (quote, aux []byte) { return nil, nil }
	vt.Refused(t, collect(vt.Configfs{Provider: "tdx_guest", Report: nothing}, nil), "empty quote")
	vt.Refused(t, collect(vt.Configfs{Provider: "tdx_guest", Denied: true}, nil), "needs root")
	vt.Refused(t, collect(vt.Configfs{}, &guestDevice{}), "not supported")
}

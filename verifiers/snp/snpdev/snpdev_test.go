package snpdev

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/google/go-sev-guest/abi"
	"github.com/google/go-sev-guest/client"
	"github.com/google/go-sev-guest/client/linuxabi"

	"github.com/attestgate/attestgate/verifiers"
	vt "github.com/attestgate/attestgate/verifiers/internal/verifytest"
	"github.com/attestgate/attestgate/verifiers/sim"
)

// A guestDevice stands in for /dev/sev-guest.
type guestDevice struct {
	client.Device
	report         func(data []byte, level int) (report, table []byte)
	extended, open bool
}

func (d *guestDevice) Open(string) error { d.open = true; return nil }
func (d *guestDevice) Close() error      { d.open = false; return nil }

func (d *guestDevice) Ioctl(_ uintptr, argument any) (uintptr, error) {
	call, _ := argument.(*linuxabi.SnpUserGuestRequest)
	var report, table []byte
	switch req := call.ReqData.(type) {
	case *linuxabi.SnpReportReqABI:
		report, _ = d.report(req.ReportData[:], int(req.Vmpl))
	case *linuxabi.SnpExtendedReportReq:
		if !d.extended {
			return 0, syscall.EIO
		}
		if report, table = d.report(req.Data.ReportData[:], int(req.Data.Vmpl)); copy(req.Certs, table) < len(table) {
			req.CertsLength, call.FwErr = uint32(len(table)), uint64(abi.GuestRequestInvalidLength)
			return 0, syscall.EIO
		}
	}
	response, _ := call.RespData.(*linuxabi.SnpReportRespABI)
	copy(response.Data[:], report)
	return 0, nil //nolint:nilnil // An ioctl returns zero on success.
}

func TestCollect(t *testing.T) {
	v := vt.NewVendors(t)
	guest, s := v.NewSNP("Genoa", "image"), v.Suite(t)
	report := func(data []byte, level int) (report, table []byte) {
		guest.Set(func(s *sim.SNPSettings) { s.VMPL, s.Table = level, true })
		piece := vt.Must(guest.Collect(t.Context(), data)).SNP[0]
		return piece.Report, sim.CertificateTable(piece.Certificates)
	}
	withTable := func(table []byte) func([]byte, int) ([]byte, []byte) {
		return func(data []byte, level int) ([]byte, []byte) {
			out, _ := report(data, level)
			return out, table
		}
	}
	for name, c := range map[string]struct {
		configfs           vt.Configfs
		device             *guestDevice
		certificates, vmpl int
	}{
		"configfs":                {configfs: vt.Configfs{Provider: "sev_guest", Report: report}, certificates: 3},
		"under an SVSM":           {configfs: vt.Configfs{Provider: "sev_guest", Report: report, Floor: 2}, certificates: 3, vmpl: 2},
		"empty table":             {configfs: vt.Configfs{Provider: "sev_guest", Report: withTable(make([]byte, 4096))}},
		"damaged table":           {configfs: vt.Configfs{Provider: "sev_guest", Report: withTable([]byte("not a table"))}},
		"device":                  {device: &guestDevice{report: report, extended: true}, certificates: 3},
		"device without a table":  {device: &guestDevice{report: report}},
		"device, configfs denied": {configfs: vt.Configfs{Denied: true}, device: &guestDevice{report: report}},
	} {
		t.Run(name, func(t *testing.T) {
			collector := &Collector{configfs: &c.configfs, path: filepath.Join(t.TempDir(), "sev-guest"), device: func() client.Device { return c.device }}
			if c.device != nil {
				vt.Must(os.Create(collector.path)).Close()
			}
			e := vt.Collect(t, collector)
			claims := vt.Claims[*verifiers.SNPClaims](t, vt.Authentic(t, s, e, 1).Devices)
			if got := len(e.SNP[0].Certificates); got != c.certificates || claims.VMPL != c.vmpl {
				t.Errorf("got %d certificates at VMPL %d, want %d at %d", got, claims.VMPL, c.certificates, c.vmpl)
			}
			if c.configfs.Entries != 0 || c.device != nil && c.device.open {
				t.Error("an entry or the device was left open")
			}
		})
	}
}

func TestAbsentOrUnusable(t *testing.T) {
	collect := func(configfs *vt.Configfs, nonce []byte) error {
		_, err := (&Collector{configfs: configfs, path: filepath.Join(t.TempDir(), "sev-guest")}).Collect(t.Context(), nonce)
		return err
	}
	for _, provider := range []string{"tdx_guest", ""} {
		configfs := &vt.Configfs{Provider: provider}
		if err := collect(configfs, vt.Nonce()); !errors.Is(err, verifiers.ErrAbsent) || configfs.Entries != 0 {
			t.Errorf("provider %q: got %v with %d entries left, want ErrAbsent", provider, err, configfs.Entries)
		}
	}
	vt.Refused(t, collect(&vt.Configfs{Provider: "sev_guest", Denied: true}, vt.Nonce()), "needs root")
	vt.Refused(t, collect(&vt.Configfs{Provider: "sev_guest"}, make([]byte, 65)), "takes 64")
}

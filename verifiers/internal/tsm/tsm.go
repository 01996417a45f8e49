// Package tsm gets reports through Linux's configfs-tsm, which SEV-SNP and TDX
// guests share.
package tsm

import (
	"errors"
	"fmt"
	"strings"
	"syscall"

	"github.com/google/go-configfs-tsm/configfs/configfsi"
	"github.com/google/go-configfs-tsm/configfs/linuxtsm"
	"github.com/google/go-configfs-tsm/report"

	"github.com/attestgate/attestgate/verifiers"
)

// The kernel's names for the two providers.
const (
	SEV = "sev_guest"
	TDX = "tdx_guest"
)

// Get returns a provider's report and, for SEV, its certificate table. A nil
// client stands for the kernel's. The error wraps [verifiers.ErrAbsent] if the
// machine has no such provider.
func Get(client configfsi.Client, provider string, data [64]byte) (out, aux []byte, err error) {
	if client == nil {
		if client, err = linuxtsm.MakeClient(); err != nil {
			return nil, nil, fmt.Errorf("%w: %w", verifiers.ErrAbsent, err)
		}
	}
	// The library's own Create hides why the entry could not be made.
	entry, err := client.MkdirTemp(configfsi.TsmPrefix+"/report", "entry")
	if errors.Is(err, syscall.ENXIO) {
		return nil, nil, fmt.Errorf("%w: configfs-tsm has no provider", verifiers.ErrAbsent)
	} else if err != nil {
		return nil, nil, fmt.Errorf("configfs-tsm, which needs root: %w", err)
	}
	r, err := report.UnsafeWrap(client, entry)
	if err != nil {
		return nil, nil, fmt.Errorf("configfs-tsm: %w", err)
	}
	r.InBlob, r.GetAuxBlob = data[:], provider == SEV
	defer func() { err = errors.Join(err, r.Destroy()) }()
	name, err := r.ReadOption("provider")
	if err != nil || strings.TrimSpace(string(name)) != provider {
		return nil, nil, fmt.Errorf("%w: configfs-tsm has no provider %s", verifiers.ErrAbsent, provider)
	}
	if provider == SEV {
		// A guest under an SVSM may not ask for a level below its own.
		floor, err := r.PrivilegeLevelFloor()
		if err != nil {
			return nil, nil, err
		}
		r.Privilege = &report.Privilege{Level: floor}
	}
	response, err := r.Get()
	if err != nil {
		return nil, nil, err
	}
	return response.OutBlob, response.AuxBlob, nil
}

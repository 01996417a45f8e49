//go:build linux && cgo

package nvdev

/*
#cgo LDFLAGS: -ldl
#include <stdlib.h>
#include "nscq.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/attestgate/attestgate/verifiers"
)

// pcieLocked is the mode of a switch that the host can no longer reconfigure.
const pcieLocked = 3

func collectSwitches(library string, nonce [32]byte) ([]verifiers.NVIDIAEvidence, error) {
	path := C.CString(library)
	defer C.free(unsafe.Pointer(path))
	out := new(C.ag_switches)
	if step := C.ag_collect_switches(path, (*C.uint8_t)(&nonce[0]), out); step != nil {
		return nil, fmt.Errorf("protected PCIe needs the switches attested through %s, and %s failed (code %d)", library, C.GoString(step), out.rc)
	}
	if out.count == 0 {
		return nil, errors.New("the GPUs are in protected-PCIe mode, and NSCQ finds no switch")
	}
	pieces := make([]verifiers.NVIDIAEvidence, out.count)
	for i := range pieces {
		s := &out.switches[i]
		if s.pcie_mode != pcieLocked {
			return nil, fmt.Errorf("switch %d is not locked in protected-PCIe mode: want mode %d, got %d", i, pcieLocked, s.pcie_mode)
		}
		var reportErr, chainErr error
		pieces[i].Report, reportErr = cut(unsafe.Slice((*byte)(&s.report.data[0]), len(s.report.data)), uint32(s.report.size))
		pieces[i].Chain, chainErr = cut(unsafe.Slice((*byte)(&s.chain.data[0]), len(s.chain.data)), uint32(s.chain.size))
		if err := errors.Join(reportErr, chainErr); err != nil {
			return nil, fmt.Errorf("switch %d: %w", i, err)
		}
	}
	return pieces, nil
}

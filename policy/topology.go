package policy

import (
	"slices"
	"strconv"
	"strings"

	"github.com/attestgate/attestgate/verifiers"
)

// The shape of a protected-PCIe system.
const (
	ppcieGPUs     = 8
	ppcieSwitches = 4
)

type nvidiaDevice struct {
	name string
	*verifiers.NVIDIAClaims
}

func (j *judgement) nvidia() (gpus, switches []nvidiaDevice) {
	for _, d := range j.Devices {
		if c, ok := d.Claims.(*verifiers.NVIDIAClaims); ok && c.Switch {
			switches = append(switches, nvidiaDevice{d.Name, c})
		} else if ok {
			gpus = append(gpus, nvidiaDevice{d.Name, c})
		}
	}
	return gpus, switches
}

// topology checks that the attested GPUs and switches are linked to each other
// and to nothing else. NVLink is unencrypted in this mode, so an unattested
// device on it could read the traffic.
func (j *judgement) topology() {
	gpus, switches := j.nvidia()
	if len(gpus) == 0 || len(switches) == 0 || j.doubts(verifiers.NVIDIA) {
		return
	}
	const code = verifiers.TopologyMismatch
	j.expect(len(gpus) == ppcieGPUs, code, "", "number of GPUs beside switches", strconv.Itoa(ppcieGPUs), strconv.Itoa(len(gpus)))
	j.expect(len(switches) == ppcieSwitches, code, "", "number of switches", strconv.Itoa(ppcieSwitches), strconv.Itoa(len(switches)))
	linked := func(devices, peers []nvidiaDevice, field string) {
		var want []string
		for _, peer := range peers {
			want = append(want, peer.PDI)
		}
		slices.Sort(want)
		for _, d := range devices {
			j.expect(slices.Equal(d.Peers, want), code, d.name, field, "["+strings.Join(want, " ")+"]", "["+strings.Join(d.Peers, " ")+"]")
		}
	}
	for _, gpu := range gpus {
		j.expect(gpu.Mode == verifiers.PPCIe, code, gpu.name, "mode", string(verifiers.PPCIe), string(gpu.Mode))
	}
	linked(gpus, switches, "linked switches")
	linked(switches, gpus, "linked GPUs")
}

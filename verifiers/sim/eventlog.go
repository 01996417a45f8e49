package sim

import (
	"crypto"
	"slices"
	"unicode/utf16"
)

// An eventLog builds a TCG event log of one bank, and the registers it leads to.
type eventLog struct {
	hash      crypto.Hash
	algorithm int
	data      []byte
	registers map[int][]byte
}

func newEventLog(hash crypto.Hash, algorithm int) *eventLog {
	spec := slices.Concat([]byte("Spec ID Event03\x00"), le32(0), []byte{0, 2, 0, 2}, le32(1), le16(algorithm), le16(hash.Size()), []byte{0})
	return &eventLog{hash, algorithm, slices.Concat(le32(0), le32(3), make([]byte, 20), le32(len(spec)), spec), map[int][]byte{}}
}

func (l *eventLog) sum(parts ...[]byte) []byte {
	h := l.hash.New()
	h.Write(slices.Concat(parts...))
	return h.Sum(nil)
}

func (l *eventLog) register(index int) []byte {
	if value := l.registers[index]; value != nil {
		return value
	}
	return make([]byte, l.hash.Size())
}

func (l *eventLog) extend(index, eventType int, data []byte) {
	digest := l.sum(data)
	l.registers[index] = l.sum(l.register(index), digest)
	l.data = slices.Concat(l.data, le32(index), le32(eventType), le32(1), le16(l.algorithm), digest, le32(len(data)), data)
}

// boot logs what UEFI and a boot loader measure, into the given registers.
func (l *eventLog) boot(image string, secureBoot bool, firmware, variables, kernel, commandLine int) {
	const postCode, separator, ipl, driverConfig, application = 1, 4, 0xd, 0x80000001, 0x80000003
	variable := slices.Concat([]byte("\x61\xdf\xe4\x8b\xca\x93\xd2\x11\xaa\x0d\x00\xe0\x98\x03\x2b\x8c"), le32(10), le32(0), le32(1), le32(0))
	for _, unit := range utf16.Encode([]rune("SecureBoot")) {
		variable = append(variable, le16(int(unit))...)
	}
	state := byte(0)
	if secureBoot {
		state = 1
	}
	l.extend(firmware, postCode, []byte("simulated firmware"))
	l.extend(variables, driverConfig, append(variable, state))
	l.extend(variables, separator, make([]byte, 4))
	l.extend(kernel, application, measure("kernel/"+image))
	l.extend(commandLine, ipl, []byte("root=/dev/mapper/root ro image="+image))
}

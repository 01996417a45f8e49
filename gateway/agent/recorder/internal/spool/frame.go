package spool

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

// A frame is the magic, which ends in the format's version, the entry's length, the
// CRC-32C of that length and the entry, and the entry. Zeros may follow a frame.
const (
	magic      = "AGSPOOL1"
	frameStart = len(magic) + 8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(length, entry []byte) uint32 {
	return crc32.Update(crc32.Checksum(length, castagnoli), castagnoli, entry)
}

func encode(entries [][]byte) (data []byte) {
	for _, entry := range entries {
		data = binary.BigEndian.AppendUint32(append(data, magic...), uint32(len(entry)))
		data = binary.BigEndian.AppendUint32(data, checksum(data[len(data)-4:], entry))
		data = append(data, entry...)
	}
	return data
}

// decode returns the entry of every whole frame, and whether there was anything else.
func decode(data []byte) (entries [][]byte, damaged bool) {
	for {
		if data = bytes.TrimLeft(data, "\x00"); len(data) == 0 {
			return entries, damaged
		}
		if entry, ok := firstEntry(data); ok {
			entries, data = append(entries, entry), data[frameStart+len(entry):]
			continue
		}
		next := bytes.Index(data[1:], []byte(magic))
		if next < 0 {
			return entries, true
		}
		data, damaged = data[1+next:], true
	}
}

func firstEntry(data []byte) ([]byte, bool) {
	if len(data) < frameStart || string(data[:len(magic)]) != magic {
		return nil, false
	}
	length, sum, rest := data[len(magic):][:4], data[len(magic)+4:], data[frameStart:]
	size := binary.BigEndian.Uint32(length)
	if uint64(size) > uint64(len(rest)) {
		return nil, false
	}
	return rest[:size], checksum(length, rest[:size]) == binary.BigEndian.Uint32(sum)
}

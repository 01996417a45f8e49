package tdxdev

import "github.com/google/go-tdx-guest/client"

func newDevice() client.Device { return &client.LinuxDevice{} }

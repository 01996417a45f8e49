package snpdev

import "github.com/google/go-sev-guest/client"

func newDevice() client.Device { return &client.LinuxDevice{} }

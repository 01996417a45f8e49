package farm

import (
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/attestgate/attestgate/gateway/agent"
	"github.com/attestgate/attestgate/gateway/agent/local"
	"github.com/attestgate/attestgate/integration/internal/rig"
	"github.com/attestgate/attestgate/verifiers"
	"github.com/attestgate/attestgate/verifiers/sim"
)

// A Machine is simulated hardware that the farm's pool accepts.
type Machine struct {
	Name string
	CPU  *sim.SNP
	TPM  *sim.TPM
	GPUs *sim.GPUs
}

// NewMachine returns new hardware.
func (f *Farm) NewMachine(name string) Machine {
	return Machine{name, f.World.NewSNP("Genoa", Image), f.World.NewTPM(Image), f.World.NewGPUs(f.GPUs, f.Switches)}
}

// Devices returns the machine's devices.
func (m Machine) Devices() []verifiers.Collector { return []verifiers.Collector{m.CPU, m.TPM, m.GPUs} }

// A Node is a machine with an agent in a process of its own, in front of the
// farm's engine.
type Node struct {
	Machine
	// Address is the proxy's, without a scheme.
	Address, StateDir string
	// SpoolDir is on disk.
	SpoolDir string
	Process  *rig.Process
	Socket   *local.Client

	farm *Farm
	args []string
}

// NewNode returns a node whose agent has not been started.
func (f *Farm) NewNode(ctx context.Context, name string) (*Node, error) {
	n := &Node{Machine: f.NewMachine(name), StateDir: filepath.Join(f.Dir, name), SpoolDir: f.Path("spool-" + name), farm: f}
	devices, err := f.Host(ctx, sim.Serve(n.Devices()...))
	address, addressErr := rig.FreeAddress(ctx)
	n.Address, n.Socket = address, local.NewClient(n.StateDir)
	n.args = []string{
		"agent", "--join-token-file", "join.token", "--name", name, "--state-dir", n.StateDir, "--spool-dir", n.SpoolDir,
		"--simulator", "http://" + devices, "--listen", n.Address, "--upstream", f.EngineURL,
	}
	return n, errors.Join(err, addressErr)
}

// Args returns the arguments that run the node's agent, and further ones.
func (n *Node) Args(more ...string) []string { return slices.Concat(n.args, more) }

// Start starts the node's agent, with further arguments, and waits until it
// listens. A --gateway among them replaces the farm's.
func (n *Node) Start(ctx context.Context, args ...string) (err error) {
	program := n.farm.Program
	program.Env = append(slices.Clone(program.Env), "ATTESTGATE_GATEWAY="+n.farm.URL())
	if n.Process, err = n.farm.Run(ctx, program, n.Args(args...)...); err != nil {
		return err
	}
	return n.Process.Await(ctx, "proxy listening")
}

// Status returns the agent's word on the node, which is empty if it does not answer.
func (n *Node) Status(ctx context.Context) agent.Status {
	status, _ := n.Socket.Status(ctx)
	return status
}

// AddNode starts a new node, and waits until it is admitted.
func (f *Farm) AddNode(ctx context.Context, name string, args ...string) (*Node, error) {
	n, err := f.NewNode(ctx, name)
	if err == nil {
		err = n.Start(ctx, args...)
	}
	if err == nil {
		err = Until(ctx, name+" is admitted", func() bool { return n.Status(ctx).State.Serving() })
	}
	if err != nil && n.Process != nil {
		err = errors.Join(err, errors.New(n.Process.Stderr()))
	}
	return n, err
}

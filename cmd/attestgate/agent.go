package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/attestgate/attestgate/gateway/agent"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/verifiers/input"
)

func agentCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "agent",
		Short: "Attest this machine and keep its entitlement fresh",
		Long: `Attest this machine to a gateway, and keep doing so until interrupted. The agent
gathers the evidence that its pool requires, and sets the GPUs ready only once
it is admitted.

While the node is admitted, the state folder holds entitlement.jwt and lease.crt.
If the folder is memory-backed it holds their key, lease.key, as well.

With --once, the exit status is 0 if admitted, 1 if refused or broken, and 3 if
the node waits for approval or a vendor.`,
		Example: "  attestgate agent --gateway https://gateway.example:8443 --join-token-file join.token",
		Args:    cobra.NoArgs,
	}
	var config agent.Config
	address, devices := gatewayFlag(cmd), deviceFlags(cmd)
	f := cmd.Flags()
	tokenFile := f.String("join-token-file", "", "the `FILE` that holds the join token (or the token in $ATTESTGATE_JOIN_TOKEN)")
	f.StringVar(&config.Name, "name", "", "the node's `NAME` (default the host name)")
	f.StringVar(&config.StateDir, "state-dir", defaultStateDir(), "the `FOLDER` for the entitlement and keys; it should be memory-backed")
	once := f.Bool("once", false, "attest once, print the outcome and exit")
	asJSON := f.Bool("json", false, "log, and with --once print the outcome, as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		config.Gateway, config.JoinToken, config.DeviceTimeout = *address, os.Getenv("ATTESTGATE_JOIN_TOKEN"), devices.timeout
		if *tokenFile != "" {
			if config.JoinToken, err = input.ReadSecret(*tokenFile); err != nil {
				return fmt.Errorf("--join-token-file: %w", err)
			}
		}
		if config.Gateway == "" || config.JoinToken == "" {
			return errors.New("the agent needs --gateway and --join-token-file; 'attestgate join-token create' makes a token")
		}
		if config.Collectors, err = devices.collectors(); err != nil {
			return err
		}
		host, _ := os.Hostname() // without one, the empty name is refused below
		config.Name, config.Log = cmp.Or(config.Name, host), newLogger(cmd, *asJSON)
		a, err := agent.New(config)
		if err != nil {
			return err
		}
		defer a.Close()
		if !*once {
			a.Run(cmd.Context())
			return nil
		}
		grant, err := a.Attest(cmd.Context())
		return printOutcome(cmd, *asJSON, grant, err)
	}
	return cmd
}

// defaultStateDir returns a folder that is normally memory-backed.
func defaultStateDir() string {
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" && os.Geteuid() != 0 {
		return filepath.Join(dir, "attestgate")
	}
	return "/run/attestgate"
}

func printOutcome(cmd *cobra.Command, asJSON bool, grant *api.Grant, err error) error {
	problem, refused := errors.AsType[*api.Problem](err)
	switch out := cmd.OutOrStdout(); {
	case err == nil && asJSON:
		return printJSON(out, grant)
	case err == nil:
		fmt.Fprintf(out, "%s is %s in pool %s; its lease ends %s\n", grant.Node, grant.State, grant.Pool, relative(grant.LeaseEndsAt))
		printFindings(out, "warning: ", grant.Warnings)
		return nil
	case refused && asJSON:
		if err := printJSON(out, problem); err != nil {
			return err
		}
	}
	if refused && problem.RetryAfter > 0 {
		return &exitError{exitUnknown, err}
	}
	return failed(err)
}

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
)

// Proofs are refused past maxSkew.
const notableSkew, maxSkew = 30 * time.Second, 2 * time.Minute

func doctorCommand() *cobra.Command {
	cmd := group("doctor", "Check a node or a gateway, and say what to do", nodeDoctorCommand(), gatewayDoctorCommand())
	cmd.Long = `Check a node or a gateway, and say what to do about each fault. Nothing is changed.

Exit status: 0 sound, with or without warnings; 1 a check failed.`
	return cmd
}

func printDiagnosis(cmd *cobra.Command, d api.Diagnosis, asJSON bool) error {
	if asJSON {
		if err := printJSON(cmd.OutOrStdout(), d); err != nil {
			return err
		}
	} else {
		for _, c := range d.Checks {
			if fmt.Fprintf(cmd.OutOrStdout(), "%-4s  %-8s  %s\n", c.Status, c.Topic, printable(c.Finding)); c.Remedy != "" {
				fmt.Fprintf(cmd.OutOrStdout(), "%16s→ %s\n", "", printable(c.Remedy))
			}
		}
	}
	if slices.ContainsFunc(d.Checks, func(c api.Check) bool { return c.Status == api.CheckFail }) {
		return &exitError{status: exitFail}
	}
	return nil
}

// checkReach reports whether the gateway answers, and compares its clock with ours.
func checkReach(ctx context.Context, d *api.Diagnosis, c *api.Client) bool {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	health, err := c.Health(ctx)
	if err != nil {
		d.Fail("gateway", err.Error(), "check that 'attestgate serve' runs, the address, and that the token or credential is this gateway's")
		return false
	}
	d.OK("gateway", "it answers, under the pinned CA")
	skew := time.Since(health.Time).Abs().Round(time.Second)
	finding, remedy := fmt.Sprintf("this machine's and the gateway's are %s apart", skew), "run a time service on both"
	switch {
	case skew >= maxSkew:
		d.Fail("clock", finding+", so nodes' proofs are refused", remedy)
	case skew >= notableSkew:
		d.Warn("clock", finding, remedy)
	default:
		d.OK("clock", finding)
	}
	return true
}

func gatewayDoctorCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "gateway", Short: "Check a running gateway: database, policy, trust, vendors, nodes and expiries", Args: cobra.NoArgs}
	flags, asJSON := adminFlags(cmd), jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := flags.connect()
		if err != nil {
			return err
		}
		var d api.Diagnosis
		for _, name := range []string{"keys.json", gateway.CredentialFile} {
			path := filepath.Join(*flags.data, name)
			if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o007 != 0 {
				d.Warn("folder", "others may read "+path, "chmod 600 "+shellQuote(path))
			}
		}
		if checkReach(cmd.Context(), &d, client) {
			if own, err := client.Diagnose(cmd.Context()); err != nil {
				d.Fail("gateway", err.Error(), "give a credential whose role is admin, read-only or auditor")
			} else {
				d.Checks = append(d.Checks, own.Checks...)
			}
		}
		return printDiagnosis(cmd, d, *asJSON)
	}
	return cmd
}

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/server"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the gateway",
		Long: `Run the gateway of a data folder that "init" made, over TLS, until it is
interrupted. It logs to standard error.`,
		Args: cobra.NoArgs,
	}
	data := dataFlag(cmd)
	configFile := cmd.Flags().String("config", "", "the configuration `FILE` (default the data folder's)")
	listen := cmd.Flags().String("listen", "", "listen on this `ADDRESS` instead of the configured one")
	asJSON := cmd.Flags().Bool("json", false, "log as JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config, err := gateway.LoadConfig(cmp.Or(*configFile, filepath.Join(*data, gateway.ConfigFile)))
		if errors.Is(err, fs.ErrNotExist) && *configFile == "" {
			return fmt.Errorf("%w; name the data folder with --data, or make one with 'attestgate init'", err)
		} else if err != nil {
			return err
		}
		config.Listen = cmp.Or(*listen, config.Listen)
		log := newLogger(cmd, *asJSON)
		g, err := gateway.Open(cmd.Context(), *data, config, gateway.Options{Log: log})
		if err != nil {
			return failed(err)
		}
		listener, err := new(net.ListenConfig).Listen(cmd.Context(), "tcp", config.Listen)
		if err == nil {
			log.Info("gateway listening", "address", listener.Addr().String(), "url", config.URL, "simulated", g.Simulated())
			if g.Health().Policy == "" {
				log.Warn("there is no policy, so every node is refused; see 'attestgate policy apply --help'")
			}
			err = server.Serve(cmd.Context(), g, listener, log)
		}
		return failed(errors.Join(err, g.Close()))
	}
	return cmd
}

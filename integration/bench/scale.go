package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/attestgate/attestgate/gateway/agent"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/integration/internal/farm"
	"github.com/attestgate/attestgate/integration/internal/rig"
	"github.com/attestgate/attestgate/verifiers/sim"
)

const (
	smallFleet, largeFleet = 128, 1280
	// scaleWindow is the default interval of evidence.
	scaleWindow = time.Minute
	joinAtOnce  = 8
)

type scaleFigures struct {
	Cores             float64 `json:"gateway_cores"`
	RSSMB             float64 `json:"gateway_rss_mb"`
	Attestations      float64 `json:"attestations_per_s"`
	SmallCores        float64 `json:"gateway_cores_at_128"`
	SmallRSSMB        float64 `json:"gateway_rss_mb_at_128"`
	SmallAttestations float64 `json:"attestations_per_s_at_128"`
}

// A scaleFleet is agents in this process, at one gateway with its default settings.
type scaleFleet struct {
	*farm.Farm
	agents  []*agent.Agent
	running sync.WaitGroup
}

func oneGatewayAtScale(ctx context.Context, program rig.Program) (f scaleFigures, err error) {
	s := &scaleFleet{}
	s.Farm, err = farm.Start(ctx, farm.Options{Program: program, World: sim.NewWorld(nil), GPUs: 8})
	ctx, stop := context.WithCancel(ctx)
	defer func() {
		stop()
		s.running.Wait()
		err = errors.Join(err, s.Close())
	}()
	if err == nil {
		f.SmallCores, f.SmallRSSMB, f.SmallAttestations, err = s.measure(ctx, smallFleet)
	}
	if err == nil {
		f.Cores, f.RSSMB, f.Attestations, err = s.measure(ctx, largeFleet)
	}
	return f, err
}

func (s *scaleFleet) grow(ctx context.Context, size int) error {
	say("admitting nodes up to %d at one gateway", size)
	for i := len(s.agents); i < size; i++ {
		name := fmt.Sprintf("gpu-%04d", i)
		a, err := agent.New(agent.Config{Gateway: s.URL(), JoinToken: s.JoinToken, Name: name, Collectors: s.NewMachine(name).Devices()})
		if err != nil {
			return err
		}
		s.agents = append(s.agents, a)
		s.running.Go(func() { a.Run(ctx) })
		earlier := s.agents[max(0, i-joinAtOnce)]
		if err := farm.Until(ctx, "a node is admitted", func() bool { return earlier.Status().State.Serving() }); err != nil {
			return err
		}
	}
	return farm.Until(ctx, "every node is admitted", func() bool { return s.admitted(ctx) == size })
}

func (s *scaleFleet) admitted(ctx context.Context) int {
	health, err := s.Admin.Health(ctx)
	if err != nil {
		return 0
	}
	return health.Nodes[api.Admitted]
}

func (s *scaleFleet) attestations() (count int64) {
	for _, a := range s.agents {
		passed, _ := a.Attestations()
		count += passed
	}
	return count
}

// measure lets a fleet settle, and watches it for one interval of evidence. The memory
// is the highest since the gateway started, so it includes the fleet's joining.
func (s *scaleFleet) measure(ctx context.Context, size int) (cores, rssMB, perSecond float64, err error) {
	if err := errors.Join(s.grow(ctx, size), pause(ctx, scaleWindow*3/4)); err != nil {
		return 0, 0, 0, err
	}
	say("watching %d nodes", size)
	pid, start, attested := s.Gateway.PID(), time.Now(), s.attestations()
	before, beforeErr := cpuTime(pid)
	err = pause(ctx, scaleWindow)
	after, afterErr := cpuTime(pid)
	took := time.Since(start).Seconds()
	if admitted := s.admitted(ctx); admitted != size {
		err = fmt.Errorf("%d of %d nodes are admitted", admitted, size)
	}
	return math.Round((after-before).Seconds()/took*1000) / 1000, math.Round(peakRSSMB(pid)), hundredths(float64(s.attestations()-attested) / took), errors.Join(err, beforeErr, afterErr)
}

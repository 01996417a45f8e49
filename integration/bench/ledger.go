package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/attestgate/attestgate/gateway"
	"github.com/attestgate/attestgate/gateway/api"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
	"github.com/attestgate/attestgate/integration/internal/farm"
	"github.com/attestgate/attestgate/integration/internal/rig"
	"github.com/attestgate/attestgate/verifiers/sim"
)

const (
	ledgerNodes = 128
	// The small log is filled at a fleet's usual rate, at which batches are short and
	// so cost more for each receipt. The rest comes at the peak rate.
	smallLog, usualRate = 100_000, 3000
	largeLog, peakRate  = 1_000_000, 9000

	proofRounds, proofsPerRound = 5, 1000
)

type ledgerFigures struct {
	Agents        int     `json:"agents"`
	Receipts      int     `json:"receipts"`
	OfferedPerS   int     `json:"offered_receipts_per_s"`
	ReceiptsPerS  float64 `json:"receipts_per_s"`
	GatewayCores  float64 `json:"gateway_cores"`
	Bytes         float64 `json:"bytes_per_receipt"`
	UsualBytes    float64 `json:"bytes_per_receipt_at_3000_per_s"`
	SmallProofMS  float64 `json:"proof_ms_at_100000"`
	LargeProofMS  float64 `json:"proof_ms_at_1000000"`
	ProofMSGrowth float64 `json:"proof_ms_growth"`
	CheckSeconds  float64 `json:"check_seconds"`
}

func (f ledgerFigures) bars() []bar {
	return []bar{
		{"receipts_per_s of at least 6,000", f.ReceiptsPerS >= 6000},
		{"bytes_per_receipt at most 400", f.Bytes <= 400},
		{"proof_ms_growth at most 2", f.ProofMSGrowth <= 2},
	}
}

// A ledgerBench is a gateway, and the agents that fill its log.
type ledgerBench struct {
	*farm.Farm
	writers *writers
}

// A provenLog is a running gateway, and the receipts that its log should hold.
type provenLog struct {
	client *api.Client
	ids    []receipt.ID
}

func ledgerBenchmark(ctx context.Context, program rig.Program) (_ figures, err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	b := &ledgerBench{}
	b.Farm, err = farm.Start(ctx, farm.Options{Program: program, World: sim.NewWorld(nil), GPUs: 1})
	defer func() { err = errors.Join(err, b.Close()) }()
	if err != nil {
		return nil, err
	}
	say("admitting %d nodes", ledgerNodes)
	b.writers, err = startWriters(ctx, b.Farm, ledgerNodes)
	defer func() { err = errors.Join(err, b.writers.close()) }()
	if err != nil {
		return nil, err
	}
	return b.measure(ctx)
}

func (b *ledgerBench) measure(ctx context.Context) (f ledgerFigures, err error) {
	f = ledgerFigures{Agents: ledgerNodes, Receipts: largeLog, OfferedPerS: peakRate}
	empty, err := b.sizeAtRest(ctx, "")
	if err != nil {
		return f, err
	}
	say("offering %d receipts at %d a second", smallLog, usualRate)
	early, err := b.writers.offer(ctx, smallLog, usualRate)
	if err != nil {
		return f, err
	}
	size, err := b.sizeAtRest(ctx, "small")
	if err != nil {
		return f, err
	}
	f.UsualBytes = math.Round(float64(size-empty) / smallLog)

	say("offering %d more at %d a second", largeLog-smallLog, peakRate)
	start := time.Now()
	late, err := b.writers.offer(ctx, largeLog-smallLog, peakRate)
	took := time.Since(start)
	cpu, cpuErr := cpuTime(b.Gateway.PID())
	if err := errors.Join(err, cpuErr); err != nil {
		return f, err
	}
	f.ReceiptsPerS, f.GatewayCores = math.Round(float64(len(late))/took.Seconds()), hundredths(cpu.Seconds()/took.Seconds())

	b.Gateway.Kill() // so that all that follows rests on what was durable
	if err := b.Serve(ctx); err != nil {
		return f, err
	}
	if size, err = b.sizeAtRest(ctx, ""); err != nil {
		return f, err
	}
	f.Bytes = math.Round(float64(size) / largeLog)
	if f.CheckSeconds, err = b.check(ctx); err != nil {
		return f, err
	}
	small, err := b.serveCopy(ctx, "small")
	if err != nil {
		return f, err
	}
	return f, f.timeProofs(ctx, provenLog{small, early}, provenLog{b.Admin, append(late, early...)})
}

// sizeAtRest stops the gateway, measures its whole folder, copies that if given a
// name, and starts the gateway again.
func (b *ledgerBench) sizeAtRest(ctx context.Context, copyName string) (size int64, err error) {
	if _, err := b.Gateway.Stop(ctx); err != nil {
		return 0, err
	}
	err = filepath.WalkDir(b.Data, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size += info.Size()
		}
		return err
	})
	if err == nil && copyName != "" {
		_, err = rig.Program{Path: "cp"}.Output(ctx, "-a", b.Data, b.Path(copyName))
	}
	b.Settings = "limits: {secret_rate: 100000}" // for the look-ups
	return size, errors.Join(err, b.Serve(ctx))
}

// check requires that the whole log checks, with each receipt in it once.
func (b *ledgerBench) check(ctx context.Context) (seconds float64, err error) {
	say("checking the whole log")
	start := time.Now()
	if report, err := checkLog(ctx, b.Farm); err != nil || report.Records != largeLog || report.Gaps != 0 {
		return 0, errors.Join(fmt.Errorf("want %d records and no gap, got %+v", largeLog, report), err)
	}
	return hundredths(time.Since(start).Seconds()), nil
}

type logReport struct{ Records, Gaps int }

func checkLog(ctx context.Context, f *farm.Farm) (report logReport, err error) {
	output, err := f.Program.Output(ctx, "ledger", "check", "--json")
	if err == nil {
		err = json.Unmarshal([]byte(output), &report)
	}
	return report, err
}

// serveCopy starts a second gateway, on a copy of the first one's folder.
func (b *ledgerBench) serveCopy(ctx context.Context, name string) (*api.Client, error) {
	address, err := rig.FreeAddress(ctx)
	config := fmt.Sprintf("version: 1\nurl: https://%s\nlisten: %[1]s\noffline: true\n%s\n", address, b.Settings)
	if err := errors.Join(err, os.WriteFile(b.Path(filepath.Join(name, gateway.ConfigFile)), []byte(config), 0o600)); err != nil {
		return nil, err
	}
	process, err := b.Run(ctx, b.Program, "serve", "--data", name)
	if err == nil {
		err = process.Await(ctx, "gateway listening")
	}
	if err != nil {
		return nil, err
	}
	return api.NewClient("https://"+address, b.Credential)
}

// timeProofs asks the two logs in turn, so that both meet the same machine.
func (f *ledgerFigures) timeProofs(ctx context.Context, small, large provenLog) error {
	say("fetching and verifying proofs")
	var smalls, larges, growths []float64
	for range proofRounds {
		s, smallErr := small.medianProofMS(ctx)
		l, largeErr := large.medianProofMS(ctx)
		if err := errors.Join(smallErr, largeErr); err != nil {
			return err
		}
		smalls, larges, growths = append(smalls, s), append(larges, l), append(growths, l/s)
	}
	f.SmallProofMS, f.LargeProofMS, f.ProofMSGrowth = quantile(smalls, 0.5), quantile(larges, 0.5), quantile(growths, 0.5)
	return nil
}

// medianProofMS times look-ups of random ids, and checks each answer's links.
func (l provenLog) medianProofMS(ctx context.Context) (float64, error) {
	times := make([]float64, proofsPerRound)
	for i := range times {
		id, start := l.ids[rand.N(len(l.ids))], time.Now()
		found, err := l.client.Receipt(ctx, id)
		if times[i] = time.Since(start).Seconds() * 1e3; err != nil {
			return 0, err
		} else if len(found.Records) != 1 {
			return 0, fmt.Errorf("the log has receipt %s %d times", id, len(found.Records))
		}
		proven := found.Records[0]
		record, _, err := proven.Open()
		if err := errors.Join(err, found.Checkpoint.Includes(proven.Entry, proven.Proof)); err != nil || record.ID != id {
			return 0, errors.Join(fmt.Errorf("the proof of receipt %s does not hold", id), err)
		}
	}
	return quantile(times, 0.5), nil
}

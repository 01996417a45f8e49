package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A Process is a running program whose output is kept. It is safe for
// concurrent use.
type Process struct {
	cmd            *exec.Cmd
	stdout, stderr capture
	done           chan struct{}
}

// Start starts the program. The end of ctx kills it.
func (p Program) Start(ctx context.Context, args ...string) (*Process, error) {
	process := &Process{cmd: p.command(ctx, args), done: make(chan struct{})}
	process.cmd.Stdout, process.cmd.Stderr = &process.stdout, &process.stderr
	if err := process.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = process.cmd.Wait() // the status is read from ProcessState
		close(process.done)
	}()
	return process, nil
}

// PID returns the process's id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns what the process has written to standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns what the process has written to standard error so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Done is closed once the process has ended and its output is complete.
func (p *Process) Done() <-chan struct{} { return p.done }

// Signal sends a signal. It is an error if the process has ended.
func (p *Process) Signal(signal os.Signal) error { return p.cmd.Process.Signal(signal) }

// Wait waits for the process to end, or for ctx.
func (p *Process) Wait(ctx context.Context) (Result, error) {
	select {
	case <-p.done:
		return p.result(), nil
	case <-ctx.Done():
		return Result{-1, p.Stdout(), p.Stderr()}, ctx.Err()
	}
}

// Stop sends SIGTERM and waits. If ctx ends first, it kills the process.
func (p *Process) Stop(ctx context.Context) (Result, error) {
	if err := p.Signal(syscall.SIGTERM); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return p.Kill(), err
	}
	_, err := p.Wait(ctx)
	return p.Kill(), err
}

// Kill ends the process at once, if it still runs, and waits for it.
func (p *Process) Kill() Result {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.done
	return p.result()
}

// Await waits until text appears in either output. It is an error if the
// process or ctx ends first.
func (p *Process) Await(ctx context.Context, text string) error {
	printed := func() bool { return strings.Contains(p.Stdout(), text) || strings.Contains(p.Stderr(), text) }
	for !printed() {
		select {
		case <-time.After(10 * time.Millisecond):
		case <-ctx.Done():
			return fmt.Errorf("waiting for %q: %w\nstdout:\n%s\nstderr:\n%s", text, ctx.Err(), p.Stdout(), p.Stderr())
		case <-p.done:
			if !printed() {
				return fmt.Errorf("the process ended without printing %q: %s", text, p.result())
			}
		}
	}
	return nil
}

func (p *Process) result() Result {
	return Result{p.cmd.ProcessState.ExitCode(), p.Stdout(), p.Stderr()}
}

// A capture is output that can be read while it is written.
type capture struct {
	mu   sync.Mutex
	text strings.Builder
}

func (c *capture) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.Write(data)
}

func (c *capture) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.text.String()
}

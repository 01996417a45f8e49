package verifiers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
)

// Gather runs the collectors layer by layer, and those of one layer at once.
// The function nonces is given the evidence so far, as [Binding.Nonces] wants.
//
// It leaves out hardware that is absent, and returns why in absent. Any other
// error ends the gathering.
func Gather(ctx context.Context, collectors []Collector, nonces func(*Evidence) Nonces) (e Evidence, absent []error, err error) {
	for layer := range layers {
		batch := slices.DeleteFunc(slices.Clone(collectors), func(c Collector) bool { return c.Kind().Layer() != layer })
		nonce := nonces(&e)[layer]
		pieces, errs := make([]Evidence, len(batch)), make([]error, len(batch))
		var wg sync.WaitGroup
		for i, c := range batch {
			wg.Go(func() { pieces[i], errs[i] = c.Collect(ctx, nonce) })
		}
		wg.Wait()
		for i, c := range batch {
			switch {
			case errs[i] == nil:
				e.Add(pieces[i])
			case errors.Is(errs[i], ErrAbsent):
				absent = append(absent, fmt.Errorf("%s: %w", c.Kind(), errs[i]))
			default:
				return Evidence{}, nil, fmt.Errorf("%s: %w", c.Kind(), errs[i])
			}
		}
	}
	return e, absent, nil
}

// FitNonce copies a nonce into a report's field of fixed size, whose rest stays
// zero.
func FitNonce(field, nonce []byte) error {
	if len(nonce) > len(field) {
		return fmt.Errorf("the nonce has %d bytes, and the device takes %d", len(nonce), len(field))
	}
	copy(field, nonce)
	return nil
}

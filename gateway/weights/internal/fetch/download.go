package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strconv"
	"strings"
	"time"
)

const (
	// stallLimit is how long a server may send nothing.
	stallLimit = 30 * time.Second
	// maxTries is how many requests in a row may bring no new byte.
	maxTries      = 7
	firstPause    = 250 * time.Millisecond
	maxRetryAfter = time.Minute
)

var errStalled = fmt.Errorf("the server sent nothing for %v", stallLimit)

// A final error is one that another try would not mend.
type final struct{ error }

func (f final) Unwrap() error { return f.error }

// A download reads one file over as many requests as it takes.
type download struct {
	ctx          context.Context
	web          *web
	url          string
	size, offset int64

	failures   int // since the last new byte
	retryAfter time.Duration
	err        error
	now        *attempt
}

// An attempt is one request.
type attempt struct {
	ctx      context.Context
	cancel   context.CancelCauseFunc
	watchdog *time.Timer
	body     io.ReadCloser
	// start is the download's offset when the request was made, and at the
	// offset in the file of the body's next byte.
	start, at int64
}

func (d *download) Read(b []byte) (n int, _ error) {
	for n == 0 && len(b) > 0 && d.err == nil {
		var err error
		if n, err = d.read(b); n > 0 {
			d.failures = 0
		}
		if err != nil {
			d.err = d.recover(err)
		}
	}
	if n > 0 {
		return n, nil
	}
	return 0, d.err
}

// read makes one step, which need not yield a byte.
func (d *download) read(b []byte) (int, error) {
	if d.now == nil {
		return 0, d.request()
	}
	a := d.now
	// A server that ignores Range sends again what was already read.
	repeated := a.at < d.offset
	if repeated {
		b = b[:min(int64(len(b)), d.offset-a.at)]
	}
	a.watchdog.Reset(stallLimit)
	n, err := a.body.Read(b)
	a.watchdog.Stop()
	if a.at += int64(n); d.size != anySize && a.at > d.size {
		return 0, final{fmt.Errorf("it has more than %d bytes: it was added to, or is another file", d.size)}
	}
	if repeated {
		n = 0
	}
	d.offset += int64(n)
	if err == io.EOF && a.at < max(d.size, d.offset) { //nolint:errorlint // A wrapped EOF is a cut connection.
		err = fmt.Errorf("it ends after %d bytes: it is truncated", a.at)
	}
	return n, err
}

// recover returns the error that ends the download, or waits and returns nil
// if another request is worth making.
func (d *download) recover(err error) error {
	stalled, advanced := errors.Is(context.Cause(d.now.ctx), errStalled), d.offset > d.now.start
	d.hangUp()
	if _, ok := errors.AsType[final](err); ok {
		return err
	}
	switch {
	case err == io.EOF || d.offset == d.size: //nolint:errorlint // A wrapped EOF is a cut connection.
		return io.EOF
	case d.ctx.Err() != nil:
		return d.ctx.Err()
	case advanced:
		return nil
	case stalled:
		err = errStalled
	}
	if d.failures++; d.failures == maxTries {
		return fmt.Errorf("gave up at byte %d after %d tries: %w", d.offset, maxTries, err)
	}
	pause := max(firstPause<<(d.failures-1), d.retryAfter)
	d.retryAfter = 0
	select {
	case <-time.After(pause):
		return nil
	case <-d.ctx.Done():
		return fmt.Errorf("%w, after: %w", d.ctx.Err(), err)
	}
}

func (d *download) request() error {
	a := &attempt{start: d.offset}
	a.ctx, a.cancel = context.WithCancelCause(d.ctx)
	a.watchdog = time.AfterFunc(stallLimit, func() { a.cancel(errStalled) })
	defer a.watchdog.Stop()
	d.now = a
	resp, err := d.web.get(a.ctx, d.url, d.offset) //nolint:bodyclose // hangUp closes it.
	if err != nil {
		return fmt.Errorf("asking %s: %w", d.web.base.Host, err)
	}
	a.body = resp.Body

	total := resp.ContentLength
	status := fmt.Errorf("the server answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	switch code := resp.StatusCode; {
	case code == http.StatusOK:
	case code == http.StatusPartialContent:
		header := resp.Header.Get("Content-Range")
		var ok bool
		if a.at, total, ok = parseContentRange(header); !ok || a.at > d.offset {
			return final{fmt.Errorf("asked for the bytes from %d, the server sent the range %.80q", d.offset, header)}
		}
	case code == http.StatusNotFound:
		return final{fmt.Errorf("%w: %w", status, fs.ErrNotExist)}
	case code == http.StatusRequestedRangeNotSatisfiable:
		return final{fmt.Errorf("it ends within %d bytes: it is truncated", d.offset)}
	case code == http.StatusRequestTimeout || code == http.StatusTooManyRequests || code >= 500:
		if seconds, err := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 31); err == nil {
			d.retryAfter = min(time.Duration(seconds)*time.Second, maxRetryAfter)
		}
		return status
	default:
		return final{status}
	}
	if err := checkSize(total, d.size); total != anySize && err != nil {
		return final{err}
	}
	return nil
}

// parseContentRange reads "bytes START-END/TOTAL", where the total may be "*".
func parseContentRange(header string) (start, total int64, ok bool) {
	span, whole, _ := strings.Cut(header, "/")
	var end int64
	if _, err := fmt.Sscanf(span, "bytes %d-%d", &start, &end); err != nil || start < 0 || end < start {
		return 0, 0, false
	}
	if whole == "*" {
		return start, anySize, true
	}
	total, err := strconv.ParseInt(whole, 10, 64)
	return start, total, err == nil && total > end
}

func (d *download) hangUp() {
	if d.now == nil {
		return
	}
	if d.now.body != nil {
		d.now.body.Close()
	}
	d.now.cancel(nil)
	d.now = nil
}

func (d *download) Close() error {
	d.hangUp()
	return nil
}

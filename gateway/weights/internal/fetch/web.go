package fetch

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

const (
	maxRedirects   = 10
	maxHeaderBytes = 256 << 10
)

type web struct {
	base      *url.URL
	client    *http.Client
	ownClient bool
	authorize func(*http.Request) error
}

func newWeb(source string, client *http.Client, authorize func(*http.Request) error) (Source, error) {
	base, err := url.Parse(source)
	if err != nil {
		return nil, fmt.Errorf("the source is not a valid URL: %w", withoutURL(err))
	}
	if base.Scheme != "http" && base.Scheme != "https" {
		return nil, fmt.Errorf("the source is a URL of type %s; use a folder, http or https", base.Scheme)
	}
	if base.Hostname() == "" {
		return nil, errors.New("the source's URL has no host")
	}
	w := &web{base: base, client: client, authorize: authorize}
	if client == nil {
		// HTTP/1 gives each file a connection of its own, which is faster than
		// sharing one.
		var protocols http.Protocols
		protocols.SetHTTP1(true)
		w.ownClient, w.client = true, &http.Client{Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, Protocols: &protocols,
			MaxIdleConnsPerHost: 16, MaxResponseHeaderBytes: maxHeaderBytes,
		}}
	}
	return w, nil
}

func (w *web) Close() {
	if w.ownClient {
		w.client.CloseIdleConnections()
	}
}

// Open keeps the source's query, which may sign for the whole folder.
func (w *web) Open(ctx context.Context, name string, size int64) (io.ReadCloser, error) {
	u := *w.base
	// Object stores read a bare plus as a space.
	escaped := strings.ReplaceAll((&url.URL{Path: "/" + name}).EscapedPath(), "+", "%2B")
	u.Path, u.RawPath = strings.TrimSuffix(u.Path, "/")+"/"+name, strings.TrimSuffix(u.EscapedPath(), "/")+escaped
	return &download{ctx: ctx, web: w, url: u.String(), size: size}, nil
}

// get asks for a file from an offset on, and follows redirects.
func (w *web) get(ctx context.Context, address string, offset int64) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, final{withoutURL(err)}
	}
	// Offsets must count the file's own bytes.
	req.Header.Set("Accept-Encoding", "identity")
	if offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	client := *w.client
	client.Transport = &hops{web: w}
	client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		if len(via) >= maxRedirects {
			return final{fmt.Errorf("the server redirected %d times", len(via))}
		}
		if w.client.CheckRedirect != nil {
			if err := w.client.CheckRedirect(next, via); err != nil {
				return final{err}
			}
		}
		return nil
	}
	resp, err := client.Do(req)
	err = withoutURL(err)
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok || errors.Is(err, http.ErrSchemeMismatch) {
		err = final{err}
	}
	return resp, err
}

// withoutURL drops the URL from an error, as its query may be a secret.
func withoutURL(err error) error {
	if e, ok := errors.AsType[*url.Error](err); ok {
		return e.Err
	}
	return err
}

// hops carries one request and its redirects. Credentials go on a copy of each
// hop, so that the client has none to forward.
type hops struct {
	web  *web
	left bool // a hop has gone to another origin
}

func (h *hops) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Del("Referer") // it repeats the source's query
	if h.left = h.left || origin(req.URL) != origin(h.web.base); h.left {
		req.Header.Del("Authorization")
	} else if h.web.authorize != nil {
		if err := h.web.authorize(req); err != nil {
			return nil, final{fmt.Errorf("authorizing the download: %w", err)}
		}
	}
	return cmp.Or(h.web.client.Transport, http.DefaultTransport).RoundTrip(req)
}

func origin(u *url.URL) [3]string {
	port := "80"
	if u.Scheme == "https" {
		port = "443"
	}
	return [3]string{u.Scheme, strings.ToLower(u.Hostname()), cmp.Or(u.Port(), port)}
}

// Package input reads files as people save them: with a BOM, in UTF-16, with
// CRLF, wrapped, padded, or spelled in hex or base64.
//
// It is the one place where spelling is undone, so that every reader of
// evidence, policy and configuration accepts the same forms and has the same
// limits. It authenticates nothing.
package input

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	xunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// MaxFile is the size of the largest file that [ReadFile] reads.
const MaxFile = 8 << 20

// ErrTooLarge is wrapped by every error about a limit.
var ErrTooLarge = errors.New("over the limit")

// ReadFile reads a file or pipe of at most [MaxFile] bytes.
func ReadFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxFile {
		return nil, fmt.Errorf("%s is %w of %d MiB", path, ErrTooLarge, MaxFile>>20)
	}
	return data, nil
}

// ReadSecret reads a file that holds one token, and returns the token without
// any white space.
func ReadSecret(path string) (string, error) {
	data, err := ReadFile(path)
	if err != nil {
		return "", err
	}
	text, _ := Text(data)
	if text = strings.Join(strings.Fields(text), ""); text == "" {
		return "", fmt.Errorf("%s is empty or is not text", path)
	}
	return text, nil
}

// Text returns data as UTF-8 with LF line ends and without a BOM or trailing
// padding. It reports false if data is not text.
func Text(data []byte) (string, bool) {
	if enc := wideEncoding(data); enc != nil {
		decoded, err := enc.NewDecoder().Bytes(data)
		if err != nil {
			return "", false
		}
		data = bytes.TrimRight(decoded, "\ufffd") // half a character of padding
	}
	data = bytes.TrimRight(data, "\x00\x1a")
	if bytes.ContainsFunc(data, func(r rune) bool { return r < ' ' && !unicode.IsSpace(r) }) {
		return "", false
	}
	if !utf8.Valid(data) {
		decoded, err := charmap.Windows1252.NewDecoder().Bytes(data)
		if err != nil {
			return "", false
		}
		data = decoded
	}
	// A BOM can also stand mid-file, where files were joined.
	return strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(string(data)), true
}

// wideEncoding recognises UTF-16 and UTF-32 by their BOM, or UTF-16 by the
// zero bytes in its first ASCII characters.
func wideEncoding(data []byte) encoding.Encoding {
	ascii := func(low int) bool {
		for i := 0; i < 8; i += 2 {
			if data[i+1-low] != 0 || data[i+low] < '\t' || data[i+low] > '~' {
				return false
			}
		}
		return true
	}
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe, 0, 0}):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case bytes.HasPrefix(data, []byte{0, 0, 0xfe, 0xff}):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), len(data) >= 8 && ascii(0):
		return xunicode.UTF16(xunicode.LittleEndian, xunicode.IgnoreBOM)
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), len(data) >= 8 && ascii(1):
		return xunicode.UTF16(xunicode.BigEndian, xunicode.IgnoreBOM)
	}
	return nil
}

// Hex decodes hex in either case. White space, colons and commas may separate
// groups, and each group may start with 0x.
func Hex(s string) ([]byte, error) {
	var digits strings.Builder
	for group := range strings.FieldsFuncSeq(s, func(r rune) bool { return unicode.IsSpace(r) || r == ':' || r == ',' }) {
		if len(group) >= 2 && group[0] == '0' && group[1]|0x20 == 'x' {
			group = group[2:]
		}
		digits.WriteString(group)
	}
	data, err := hex.DecodeString(digits.String())
	if bad, ok := errors.AsType[hex.InvalidByteError](err); ok {
		return nil, fmt.Errorf("%q is not a hex digit", rune(bad))
	} else if err != nil {
		return nil, fmt.Errorf("an odd number of hex digits (%d)", digits.Len())
	}
	return data, nil
}

// Base64 decodes either alphabet, wrapped or not, with or without padding.
func Base64(s string) ([]byte, error) {
	return base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return -1
		case r == '-':
			return '+'
		case r == '_':
			return '/'
		}
		return r
	}, s), "="))
}

// Unwrap returns what a file holds once its spelling is undone: the bytes that
// hex or base64 stand for, text as [Text] returns it less the white space
// before it, and anything else unchanged.
func Unwrap(data []byte) []byte {
	for range 3 { // hex of base64 of PEM, at most
		text, ok := Text(data)
		if !ok || strings.TrimSpace(text) == "" {
			break
		}
		bare := strings.Trim(strings.TrimSpace(text), `"'`)
		decoded, err := Hex(bare)
		if err != nil {
			decoded, err = Base64(bare)
		}
		// A PEM block without padding is also valid in the URL alphabet.
		if err != nil || pemBegin.MatchString(text) {
			if !utf8.Valid(data) && wideEncoding(data) == nil && !strings.Contains(text, "\n") {
				break // a short binary value that happens to hold no control byte
			}
			return []byte(strings.TrimLeftFunc(text, unicode.IsSpace))
		}
		data = decoded
	}
	return data
}

// IsPadding reports whether data is only the filler that follows a structure
// in a buffer or a file: zeros, 0xff or white space.
func IsPadding(data []byte) bool {
	for _, b := range data {
		if b != 0 && b != 0xff && b != ' ' && b != '\n' && b != '\r' && b != '\t' && b != 0x1a {
			return false
		}
	}
	return true
}

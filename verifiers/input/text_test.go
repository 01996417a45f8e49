package input_test

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/attestgate/attestgate/verifiers/input"
)

func wide[U uint16 | rune](order binary.ByteOrder, units []U) string {
	data, err := binary.Append(nil, order, units)
	if err != nil {
		panic(err)
	}
	return string(data)
}

func utf16LE(s string) string { return wide(binary.LittleEndian, utf16.Encode([]rune(s))) }
func utf16BE(s string) string { return wide(binary.BigEndian, utf16.Encode([]rune(s))) }

// encodings returns text as editors, shells and buffers save it.
func encodings(text string) map[string]string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	return map[string]string{
		"plain": text, "CRLF": crlf, "CR": strings.ReplaceAll(text, "\n", "\r"),
		"BOM": "\ufeff" + text, "two BOMs": "\ufeff\ufeff" + text,
		"zero padding": text + "\x00\x00\x00", "DOS end of file": crlf + "\x1a",
		"UTF-16LE": utf16LE("\ufeff" + crlf), "UTF-16BE": utf16BE("\ufeff" + text),
		"UTF-16LE without a BOM": utf16LE(text), "UTF-16BE without a BOM": utf16BE(text),
		"UTF-16 with odd padding": utf16LE("\ufeff"+text) + "\x00\x00\x00",
		"UTF-32LE":                wide(binary.LittleEndian, []rune("\ufeff"+text)), "UTF-32BE": wide(binary.BigEndian, []rune("\ufeff"+text)),
	}
}

func wrap(s string, width int) string {
	return string(bytes.Join(slices.Collect(slices.Chunk([]byte(s), width)), []byte("\n")))
}

// wantError requires an error that names its cause, or with no cause given, none.
func wantError(t *testing.T, err error, cause string) {
	t.Helper()
	if (err == nil) != (cause == "") || err != nil && !strings.Contains(err.Error(), cause) {
		t.Errorf("got error %v, want %q", err, cause)
	}
	if limit := strings.Contains(cause, "over the limit"); limit && !errors.Is(err, input.ErrTooLarge) {
		t.Errorf("%v does not wrap ErrTooLarge", err)
	}
}

func TestText(t *testing.T) {
	const want = "name: Zürich €\n\tnext\n"
	saved := encodings(want)
	saved["Windows-1252"] = "name: Z\xfcrich \x80\n\tnext\n"
	for name, data := range saved {
		if got, ok := input.Text([]byte(data)); !ok || got != want {
			t.Errorf("%s: got %q, %t", name, got, ok)
		}
	}
	for _, data := range []string{"\x02\x00\x00\x00abc", "ab\x00cd", "\xffTCG\x80\x18"} {
		if got, ok := input.Text([]byte(data)); ok {
			t.Errorf("%q is taken for the text %q", data, got)
		}
	}
}

func TestHex(t *testing.T) {
	for _, text := range []string{"0abcff", "0ABCFF", "0x0aBCff", "0X0abcff", " 0a bc\tff\r\n", "0a:bc:ff", "0x0a, 0xbc, 0xff,", "0x0ab\ncff", "0a\u00a0bcff"} {
		if got, err := input.Hex(text); err != nil || string(got) != "\x0a\xbc\xff" {
			t.Errorf("Hex(%q) = %x, %v", text, got, err)
		}
	}
	for text, cause := range map[string]string{
		"abc": "odd number", "0g": "'g' is not a hex digit", "0x0x00": "'x'", "aaé": "'é' is not a hex digit",
		// Joining these would make one byte of two.
		"0x1 0x2": "odd number", "1,2": "odd number", "a:b": "odd number",
	} {
		t.Run(text, func(t *testing.T) {
			_, err := input.Hex(text)
			wantError(t, err, cause)
		})
	}
}

// report stands for binary evidence: it holds every byte, and ends in zeros.
func report() []byte {
	data := make([]byte, 260)
	for i := range 256 {
		data[i] = byte(i)
	}
	return data
}

func TestUnwrap(t *testing.T) {
	want := report()
	inHex, inBase64 := hex.EncodeToString(want), base64.StdEncoding.EncodeToString(want)
	for spelling, text := range map[string]string{
		"hex": inHex + "\n", "upper-case hex": "0X" + strings.ToUpper(inHex), "wrapped hex": wrap(inHex, 75), "spaced hex": fmt.Sprintf("% #x", want),
		"base64": inBase64, "wrapped base64": "\n " + wrap(inBase64, 76) + "\n\n", "quoted base64": `"` + inBase64 + `"`,
		"URL base64": base64.RawURLEncoding.EncodeToString(want), "hex of base64": hex.EncodeToString([]byte(inBase64)),
		"in a code fence": "```text\n" + inHex + "\n```\n",
	} {
		for encoding, data := range encodings(text) {
			if got := input.Unwrap([]byte(data)); !bytes.Equal(got, want) {
				t.Errorf("%s, %s: got %.40q", spelling, encoding, got)
			}
		}
	}
	const block = "-----BEGIN A-----\nAAAA\n-----END A-----\n"
	for data, want := range map[string]string{
		string(want): string(want), "": "", " \n": " \n", "\xe9\xff\xfa": "\xe9\xff\xfa", block: block,
		utf16LE("\ufeff\r\n {\"a\": 1}\r\n"):             "{\"a\": 1}\n",
		"```json\n{\"a\": 1}\n```":                       "{\"a\": 1}\n",
		base64.StdEncoding.EncodeToString([]byte(block)): block,
		"// saved today\n# by hand\n\n[{}]":              "[{}]",
		"# PCRs\nsha256: {}":                             "# PCRs\nsha256: {}",
	} {
		if got := input.Unwrap([]byte(data)); string(got) != want {
			t.Errorf("Unwrap(%.40q) = %.40q, want %.40q", data, got, want)
		}
	}
}

func FuzzUnwrap(f *testing.F) {
	f.Add(report())
	for _, data := range encodings("0x0abc\n") {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		before := bytes.Clone(data)
		input.Unwrap(data)
		if text, ok := input.Text(data); !bytes.Equal(data, before) || ok && (!utf8.ValidString(text) || strings.Contains(text, "\r")) {
			t.Fatalf("the input changed, or its text is %q", text)
		}
		value := append([]byte{1, 1}, data...) // never text
		if got := input.Unwrap([]byte(wrap(hex.EncodeToString(value), 7))); !bytes.Equal(got, value) {
			t.Fatalf("hex of %x reads as %x", value, got)
		}
	})
}

func TestIsPadding(t *testing.T) {
	for data, want := range map[string]bool{"": true, "\x00\xff \r\n\t\x1a": true, "\x00\x01": false, "0": false} {
		if input.IsPadding([]byte(data)) != want {
			t.Errorf("IsPadding(%q) is not %t", data, want)
		}
	}
}

func TestDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{"90s": 90 * time.Second, "1h 30M": 90 * time.Minute, "7d": 168 * time.Hour, "0": 0, "1.5s": 1500 * time.Millisecond} {
		if got, err := input.Duration(text); err != nil || got != want {
			t.Errorf("Duration(%q) = %s, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "90", "-1s", "-1d", "d", "999999d", "soon"} {
		_, err := input.Duration(text)
		wantError(t, err, "with a unit")
	}
}

func TestReadFileAndSecret(t *testing.T) {
	save := func(data string) string {
		path := filepath.Join(t.TempDir(), "file")
		if err := os.WriteFile(path, []byte(data), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for name, data := range encodings(" agjoin1.ab\ncd.ef\n") {
		if got, err := input.ReadSecret(save(data)); err != nil || got != "agjoin1.abcd.ef" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	for data, cause := range map[string]string{
		"\n": "empty", "\x01\x02": "not text", strings.Repeat("a", input.MaxFile): "", strings.Repeat("a", input.MaxFile+1): "over the limit of 8 MiB",
	} {
		_, err := input.ReadSecret(save(data))
		wantError(t, err, cause)
	}
	if _, err := input.ReadFile(filepath.Join(t.TempDir(), "absent")); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("an absent file: %v", err)
	}
}

package weights

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"

	"github.com/tink-crypto/tink-go/v2/insecurecleartextkeyset"
	"github.com/tink-crypto/tink-go/v2/keyset"
	"github.com/tink-crypto/tink-go/v2/streamingaead"
	"github.com/tink-crypto/tink-go/v2/streamingaead/aesgcmhkdf"
	"github.com/tink-crypto/tink-go/v2/tink"
)

const (
	keyBytes = 32
	// segmentBytes is small enough for a segment to stay in a core's cache
	// while it is decrypted, hashed and written.
	segmentBytes = 128 << 10
	maxKeyJSON   = 4 << 10
	redacted     = "[secret key]"
)

var errNoKey = errors.New("the model key is empty")

// A Key opens one sealed folder. Its JSON is a cleartext Tink keyset, and is
// the only way to get the secret out: fmt and slog print a placeholder.
//
// slog's JSON handler marshals a struct without asking its fields, so a struct
// that holds a Key in an exported field needs a LogValue method of its own.
type Key struct {
	// A function hides the keyset from reflection, which is how fmt prints a
	// Key in an unexported field.
	handle func() *keyset.Handle
}

func keyParameters() (*aesgcmhkdf.Parameters, error) {
	return aesgcmhkdf.NewParameters(aesgcmhkdf.ParametersOpts{
		KeySizeInBytes: keyBytes, DerivedKeySizeInBytes: keyBytes,
		HKDFHashType: aesgcmhkdf.SHA256, SegmentSizeInBytes: segmentBytes,
	})
}

func newKey() (Key, error) {
	parameters, err := keyParameters()
	if err != nil {
		return Key{}, err
	}
	m := keyset.NewManager()
	id, err := m.AddNewKeyFromParameters(parameters)
	if err != nil {
		return Key{}, err
	}
	if err := m.SetPrimary(id); err != nil {
		return Key{}, err
	}
	h, err := m.Handle()
	if err != nil {
		return Key{}, err
	}
	return Key{func() *keyset.Handle { return h }}, nil
}

// MarshalJSON returns the secret. It fails for the zero Key.
func (k Key) MarshalJSON() ([]byte, error) {
	if k.handle == nil {
		return nil, errNoKey
	}
	var b bytes.Buffer
	err := insecurecleartextkeyset.Write(k.handle(), keyset.NewJSONWriter(&b))
	return b.Bytes(), err
}

// UnmarshalJSON accepts only the kind of keyset that [Seal] makes.
func (k *Key) UnmarshalJSON(data []byte) error {
	if len(data) > maxKeyJSON {
		return fmt.Errorf("the model key is longer than %d bytes", maxKeyJSON)
	}
	h, err := insecurecleartextkeyset.Read(keyset.NewJSONReader(bytes.NewReader(data)))
	if err != nil {
		// The parser's error is dropped, because it can quote the secret.
		return errors.New("the model key is not a Tink keyset in JSON")
	}
	want, err := keyParameters()
	if err != nil {
		return err
	}
	if primary, err := h.Primary(); err != nil || h.Len() != 1 || !want.Equal(primary.Key().Parameters()) {
		return fmt.Errorf("the model key is not one AES-256-GCM-HKDF key with segments of %d bytes", segmentBytes)
	}
	k.handle = func() *keyset.Handle { return h }
	return nil
}

// Format prints a placeholder, whatever the verb.
func (Key) Format(f fmt.State, _ rune) { fmt.Fprint(f, redacted) }

// LogValue returns a placeholder.
func (Key) LogValue() slog.Value { return slog.StringValue(redacted) }

func (k Key) cipher() (tink.StreamingAEAD, error) {
	if k.handle == nil {
		return nil, errNoKey
	}
	return streamingaead.New(k.handle())
}

// id tells two seals of the same files apart. It is random and no secret.
func (k Key) id() uint32 { return k.handle().KeysetInfo().GetPrimaryKeyId() }

package ledger

import (
	"errors"
	"fmt"

	"golang.org/x/mod/sumdb/note"
)

// sealText has two lines, so no reader can take it for a checkpoint, which has three.
func sealText(digest Hash) string { return fmt.Sprintf("attestgate export 1\n%s\n", digest) }

// Seal returns a signed note that names an export by its digest.
func (s *Signer) Seal(digest Hash) (string, error) {
	signed, err := note.Sign(&note.Note{Text: sealText(digest)}, s.signer)
	return string(signed), err
}

// CheckSeal checks that a seal is this key's, and names a digest.
func (k Key) CheckSeal(seal string, digest Hash) error {
	n, err := note.Open([]byte(seal), note.VerifierList(k.verifiers...))
	switch {
	case err != nil || len(n.UnverifiedSigs) > 0:
		return fmt.Errorf("the seal is not signed by the key of %s", k.Origin())
	case n.Text != sealText(digest):
		return errors.New("the parts are not those that were sealed: one was changed, added, dropped or moved")
	}
	return nil
}

package keys

import "github.com/attestgate/attestgate/gateway/ledger"

// setLedger makes the signer of checkpoints, whose name says if the gateway is simulated.
func (k *Keys) setLedger(seed []byte) (err error) {
	k.ledgerSeed = seed
	k.Ledger, err = ledger.NewSigner(seed, k.Simulated())
	return err
}

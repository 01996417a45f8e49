package follow

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/attestgate/attestgate/gateway/ledger"
	"github.com/attestgate/attestgate/gateway/ledger/follow/followpb"
	"github.com/attestgate/attestgate/gateway/ledger/receipt"
)

const positionFormat = 1

// A Position is what a follower keeps between runs.
type Position struct {
	Format int `json:"format"`
	// Next is the index of the next entry, and Edge the [ledger.Tree.Edge] before it.
	Next int64         `json:"next"`
	Edge []ledger.Hash `json:"edge"`
	// Checkpoint is a signed note that covers all before Next. One that covers more is
	// kept until the entries have reached it.
	Checkpoint string `json:"checkpoint"`
}

// An Entry is one whose place in the log has been proven.
type Entry struct {
	Index    int64       `json:"index"`
	LeafHash ledger.Hash `json:"leaf_hash"`
	// Leaf is nil if the entry is withheld. Otherwise Event or Batch is set.
	Leaf    *ledger.Leaf     `json:"leaf,omitempty"`
	Event   json.RawMessage  `json:"event,omitempty"`
	Batch   *receipt.Header  `json:"batch,omitempty"`
	Records []receipt.Record `json:"records,omitempty"`
}

// A Verifier checks the pages of one log in order.
type Verifier struct {
	key      ledger.Key
	position Position
	// held is the position's checkpoint, if it has one.
	held ledger.Checkpoint
}

// Start returns a Verifier that has seen nothing, and begins at an index.
func Start(key ledger.Key, from int64) *Verifier {
	return &Verifier{key: key, position: Position{Format: positionFormat, Next: from}}
}

// Resume returns a Verifier that goes on from what [Verifier.Position] returned.
func Resume(key ledger.Key, p Position) (*Verifier, error) {
	if p.Format != positionFormat {
		return nil, fmt.Errorf("it has format %d, and this release reads %d", p.Format, positionFormat)
	}
	held, err := key.Open(p.Checkpoint)
	if err != nil {
		return nil, err
	}
	tree, err := ledger.NewTree(p.Next, p.Edge)
	if err != nil || p.Next > held.Size || p.Next == held.Size && tree.Root() != held.Root {
		return nil, errors.New("its position does not match its checkpoint")
	}
	return &Verifier{key, p, held}, nil
}

// Position returns how far the Verifier has come.
func (v *Verifier) Position() Position { return v.position }

// Behind returns how many entries the position's checkpoint covers that are yet to come.
func (v *Verifier) Behind() int64 { return max(0, v.held.Size-v.position.Next) }

// Verify checks the next page, and returns its entries. An error changes nothing.
func (v *Verifier) Verify(page *followpb.Page) ([]Entry, error) {
	head, err := v.key.Open(page.GetCheckpoint())
	if err != nil {
		return nil, err
	}
	edge, edgeErr := hashes(page.GetEdge())
	proof, proofErr := hashes(page.GetConsistency())
	tree, treeErr := ledger.NewTree(page.GetFirst(), edge)
	rewritten := func(size int64) error {
		return fmt.Errorf("the log's first %d entries are not those that it signed before: its history was rewritten", size)
	}
	switch err := errors.Join(edgeErr, proofErr, treeErr); {
	case err != nil:
		return nil, fmt.Errorf("a page is malformed: %w", err)
	case page.GetFirst() != v.position.Next:
		return nil, fmt.Errorf("the gateway sent entry %d in the place of %d", page.GetFirst(), v.position.Next)
	case head.Size < v.held.Size:
		return nil, fmt.Errorf("the log has %d entries, and had %d: it was rolled back", head.Size, v.held.Size)
	case v.held.Note != "" && !slices.Equal(edge, v.position.Edge):
		return nil, rewritten(v.position.Next)
	}
	var entries []Entry
	for _, sent := range page.GetEntries() {
		e, err := open(tree.Size(), sent)
		if err != nil {
			return nil, fmt.Errorf("entry %d: %w", e.Index, err)
		}
		if tree.Append(e.LeafHash); tree.Size() == v.held.Size && tree.Root() != v.held.Root {
			return nil, rewritten(v.held.Size)
		}
		entries = append(entries, e)
	}
	if head.Extends(tree.Size(), tree.Root(), proof) != nil {
		return nil, fmt.Errorf("the entries from %d up to %d are not those that the checkpoint signs", page.GetFirst(), tree.Size())
	}
	if v.held.Size <= tree.Size() {
		v.held = head
	}
	v.position = Position{positionFormat, tree.Size(), tree.Edge(), v.held.Note}
	return entries, nil
}

// open checks that what came with a leaf is what the leaf commits to.
func open(index int64, sent *followpb.Entry) (e Entry, err error) {
	e.Index = index
	var leaf ledger.Leaf
	switch content := sent.GetContent().(type) {
	case *followpb.Entry_Withheld:
		if len(content.Withheld) != len(e.LeafHash) {
			return e, errors.New("its leaf hash is malformed")
		}
		e.LeafHash = ledger.Hash(content.Withheld)
	case *followpb.Entry_Event:
		e.Leaf, e.LeafHash, e.Event = &leaf, ledger.LeafHash(content.Event.GetLeaf()), content.Event.GetRecord()
		leaf, err = ledger.Entry{Leaf: content.Event.GetLeaf()}.MatchEvent(e.Event)
	case *followpb.Entry_Batch:
		b := content.Batch
		batch := receipt.Batch{Signed: receipt.Signed{Header: b.GetHeader(), Signature: b.GetSignature(), Key: b.GetKey(), Entitlement: b.GetEntitlement()}, Records: b.GetRecords()}
		e.Leaf, e.LeafHash, e.Batch = &leaf, ledger.LeafHash(b.GetLeaf()), new(receipt.Header)
		if leaf, err = (ledger.Entry{Leaf: b.GetLeaf()}).MatchBatch(batch.Signed); err == nil {
			*e.Batch, _, err = batch.Open()
		}
		if err == nil {
			e.Records, err = batch.Contents(*e.Batch)
		}
	default:
		err = errors.New("it is of a kind that this release does not know")
	}
	return e, err
}

func hashes(sent [][]byte) (all []ledger.Hash, err error) {
	for _, h := range sent {
		if len(h) != len(ledger.Hash{}) {
			return nil, fmt.Errorf("a hash has %d bytes", len(h))
		}
		all = append(all, ledger.Hash(h))
	}
	return all, nil
}

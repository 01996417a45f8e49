package receipt

// A Phase is one part of a request that was split across machines.
type Phase string

// The phases.
const (
	Route   Phase = "route"
	Prefill Phase = "prefill"
	// Custody is one end of a KV cache's way from one node to another.
	Custody Phase = "custody"
	Decode  Phase = "decode"
	// Speculation holds the counts of speculative decoding.
	Speculation Phase = "speculation"
)

// An Anchor is a node's word on one phase.
type Anchor struct {
	// Chain is shared by the anchors of one request.
	Chain Hash  `json:"chain" cbor:"1,keyasint"`
	Phase Phase `json:"phase" cbor:"2,keyasint"`
	// Receipt is that of the request in which the phase ran on this node, if any.
	Receipt *ID `json:"receipt,omitempty" cbor:"3,keyasint,omitempty"`
}

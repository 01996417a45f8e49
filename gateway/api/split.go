package api

// SplitTerms are what an agent needs for split inference while no gateway answers.
type SplitTerms struct {
	// NodeCA is the roots of other nodes' lease certificates, in DER, one after another.
	NodeCA []byte `json:"node_ca"`
	// DataClasses are those that the node's pool may hold.
	DataClasses []DataClass `json:"data_classes,omitempty"`
	// ChainKey is a secret of all the gateway's nodes. Chain ids that follow from a
	// request are keyed with it, so that their readers cannot test a guess at a prompt.
	ChainKey []byte `json:"chain_key,omitempty"`
}

// A DataClass names a kind of data and the pools that may hold it.
type DataClass struct {
	Name  string   `json:"name"`
	Pools []string `json:"pools"`
}

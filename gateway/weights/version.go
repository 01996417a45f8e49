package weights

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A Ref names a version of a model. Version 0 stands for the latest that is not
// revoked.
type Ref struct {
	Name    string `json:"name"`
	Version int    `json:"version,omitempty"`
}

// ParseRef reads NAME or NAME@VERSION.
func ParseRef(text string) (Ref, error) {
	name, digits, pinned := strings.Cut(strings.TrimSpace(text), "@")
	version, err := strconv.Atoi(digits)
	if name == "" || pinned && (err != nil || version < 1) {
		return Ref{}, fmt.Errorf("want a model as NAME or NAME@VERSION, such as llama-3@2, got %.80q", text)
	}
	return Ref{name, version}, nil
}

func (r Ref) String() string {
	if r.Version == 0 {
		return r.Name
	}
	return r.Name + "@" + strconv.Itoa(r.Version)
}

// A Version is one sealing of a model, as the gateway registered it. It never
// changes.
type Version struct {
	Ref
	// ID is random, and so says nothing of the model.
	ID string `json:"id"`
	// Digest is that of its manifest.
	Digest    string    `json:"digest"`
	Files     int       `json:"files"`
	Bytes     int64     `json:"bytes"`
	CreatedAt time.Time `json:"created_at"`
	// Parent and Attachments are the owner's word on where it came from.
	Parent      *Parent      `json:"parent,omitempty"`
	Attachments []Attachment `json:"attachments,omitempty"`
}

// A Parent is the version from which another was made.
type Parent struct {
	Ref
	Digest string `json:"digest"`
}

// An Attachment is the digest of a record of how a version was made.
type Attachment struct {
	// Kind is a label such as data, filtering, fine-tuning or quantisation.
	Kind   string `json:"kind"`
	Name   string `json:"name,omitempty"`
	SHA256 string `json:"sha256"`
}

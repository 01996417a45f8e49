package input

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

// Limits on a YAML document.
const (
	// MaxYAML is its size in bytes, as UTF-8.
	MaxYAML = 1 << 20
	// maxValues bounds its values once aliases are expanded.
	maxValues = 100_000
)

// A Position is a place in a file. Both numbers count from 1.
type Position struct {
	Line   int `json:"line"`
	Column int `json:"column"`
}

// A Mistake is one thing wrong with a YAML file.
type Mistake struct {
	Position
	Message string `json:"message"`
}

func (m Mistake) String() string {
	return fmt.Sprintf("line %d, column %d: %s", m.Line, m.Column, m.Message)
}

// Mistakes is the error that lists everything wrong with a file.
type Mistakes []Mistake

func (m Mistakes) Error() string {
	lines := make([]string, len(m))
	for i, mistake := range m {
		lines[i] = mistake.String()
	}
	return strings.Join(lines, "\n")
}

// Positions says where each key of a file stands, by its dotted path, such as
// "pools.eu.images".
type Positions map[string]Position

// Mistake returns a mistake at path or, if the file lacks that key, at its
// nearest parent.
func (p Positions) Mistake(path, format string, args ...any) Mistake {
	message := path + ": " + fmt.Sprintf(format, args...)
	for {
		if at, ok := p[path]; ok {
			return Mistake{at, message}
		}
		dot := strings.LastIndexByte(path, '.')
		if dot < 0 {
			return Mistake{Position{1, 1}, message}
		}
		path = path[:dot]
	}
}

// YAML decodes one YAML document into v by its `yaml` field tags, leaving
// fields that the document omits as they are. Field names match in any letter
// case, and unknown or repeated ones are errors. Scalars are read as written,
// so a version such as 545.00 or a digest of digits alone keeps its spelling.
// The error, if any, is [Mistakes].
func YAML[T any](data []byte, v *T) (Positions, error) {
	root, mistake := parseYAML(data)
	if mistake != nil {
		return nil, Mistakes{*mistake}
	}
	d := &decoder{positions: Positions{}, anchors: map[string]ast.Node{}}
	if root != nil {
		for _, node := range ast.Filter(ast.AnchorType, root) {
			if anchor, ok := node.(*ast.AnchorNode); ok {
				name := anchor.Name.GetToken().Value
				if _, repeated := d.anchors[name]; repeated {
					d.fail(anchor, "the anchor &%s is defined twice", name)
				}
				d.anchors[name] = anchor.Value
			}
		}
		d.decode(root, reflect.ValueOf(v).Elem(), "", 0)
	}
	if len(d.mistakes) > 0 {
		return nil, d.mistakes
	}
	return d.positions, nil
}

func parseYAML(data []byte) (root ast.Node, mistake *Mistake) {
	start := Position{1, 1}
	defer func() {
		if recover() != nil { // the parser panics on some malformed documents
			root, mistake = nil, &Mistake{start, "the file is not valid YAML"}
		}
	}()
	text, ok := Text(data)
	if !ok {
		return nil, &Mistake{start, "the file is not text"}
	}
	if len(text) > MaxYAML {
		return nil, &Mistake{start, fmt.Sprintf("the file is %v of %d MiB", ErrTooLarge, MaxYAML>>20)}
	}
	// Text pasted from a web page is often indented with no-break spaces.
	text = unfence(strings.ReplaceAll(text, "\u00a0", " "))
	tokens, mistake := onlyDocument(lexer.Tokenize(text))
	if mistake == nil {
		mistake = checkSize(tokens)
	}
	if mistake != nil || len(tokens) == 0 {
		return nil, mistake
	}
	file, err := parser.Parse(tokens, 0)
	if syntax, ok := errors.AsType[yaml.Error](err); ok && syntax.GetToken() != nil {
		return nil, explain(text, Mistake{positionOf(syntax.GetToken()), syntax.GetMessage()})
	} else if err != nil {
		return nil, &Mistake{start, err.Error()}
	}
	return file.Docs[0].Body, nil
}

// explain adds the usual cause of a syntax error on a line that starts with a tab.
func explain(text string, m Mistake) *Mistake {
	if lines := strings.Split(text, "\n"); m.Line <= len(lines) && strings.HasPrefix(strings.TrimLeft(lines[m.Line-1], " "), "\t") {
		m.Message = "YAML forbids tabs here; indent with spaces"
	}
	return &m
}

// onlyDocument returns the tokens of the one document that is not empty. The
// parser cannot be left to find it: it drops all that follows an empty one.
func onlyDocument(tokens token.Tokens) (body token.Tokens, mistake *Mistake) {
	ended, directiveLine := false, 0
	for _, t := range tokens {
		switch {
		case t.Type == token.DocumentHeaderType || t.Type == token.DocumentEndType:
			ended = len(body) > 0
		case t.Type == token.DirectiveType && (ended || len(body) == 0):
			directiveLine = t.Position.Line
		case t.Type == token.CommentType || t.Position.Line == directiveLine:
		case ended:
			return nil, &Mistake{positionOf(t), "the file holds more than one YAML document"}
		default:
			body = append(body, t)
		}
	}
	return body, nil
}

// checkSize refuses documents that would make the parser slow: deep ones, and
// ones with thousands of entries side by side.
func checkSize(tokens token.Tokens) *Mistake {
	const maxSiblings = 10_000
	type level struct{ column, entries int }
	var block []level
	flow := 0
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			flow++
		case token.SequenceEndType, token.MappingEndType:
			flow = max(flow-1, 0)
		case token.SequenceEntryType, token.MappingKeyType, token.MappingValueType:
			column := t.Position.Column
			if t.Type == token.MappingValueType && t.Prev != nil {
				column = t.Prev.Position.Column
			}
			if flow > 0 {
				continue
			}
			for len(block) > 0 && block[len(block)-1].column > column {
				block = block[:len(block)-1]
			}
			if len(block) == 0 || block[len(block)-1].column < column {
				block = append(block, level{column: column})
			}
			if block[len(block)-1].entries++; block[len(block)-1].entries > maxSiblings {
				return &Mistake{positionOf(t), fmt.Sprintf("the section is %v of %d entries", ErrTooLarge, maxSiblings)}
			}
		default:
		}
		if flow+len(block) > MaxDepth {
			return &Mistake{positionOf(t), fmt.Sprintf("nesting is %v of %d levels", ErrTooLarge, MaxDepth)}
		}
	}
	return nil
}

func positionOf(t *token.Token) Position {
	if t == nil || t.Position == nil {
		return Position{1, 1}
	}
	return Position{max(t.Position.Line, 1), max(t.Position.Column, 1)}
}

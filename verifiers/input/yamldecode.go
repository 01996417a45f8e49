package input

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/goccy/go-yaml/ast"
)

const maxMistakes = 50

// A decoder fills Go values from a YAML syntax tree. The library's own decoder
// turns scalars into numbers before it knows the field's type, stops at the
// first mistake, and gives no position for a value that a field refuses.
type decoder struct {
	anchors   map[string]ast.Node
	positions Positions
	mistakes  Mistakes
	values    int
}

func (d *decoder) fail(at ast.Node, format string, args ...any) {
	if len(d.mistakes) < maxMistakes {
		d.mistakes = append(d.mistakes, Mistake{positionOf(at.GetToken()), fmt.Sprintf(format, args...)})
	}
}

// resolve follows anchors, aliases and tags. It returns nil after a mistake.
func (d *decoder) resolve(node ast.Node, depth int) ast.Node {
	for ; node != nil && d.values <= maxValues; depth++ {
		if d.values++; d.values > maxValues || depth > MaxDepth {
			d.fail(node, "the file is %v of %d values or %d levels once its aliases are expanded", ErrTooLarge, maxValues, MaxDepth)
			d.values = maxValues + 1
			break
		}
		switch n := node.(type) {
		case *ast.AnchorNode:
			node = n.Value
		case *ast.TagNode:
			node = n.Value
		case *ast.AliasNode:
			name := n.Value.GetToken().Value
			if node = d.anchors[name]; node == nil {
				d.fail(n, "no anchor is named %q", name)
			}
		default:
			return node
		}
	}
	return nil
}

func (d *decoder) decode(node ast.Node, v reflect.Value, path string, depth int) {
	if node = d.resolve(node, depth); node == nil {
		return
	}
	_, isScalar := v.Addr().Interface().(encoding.TextUnmarshaler)
	kind := v.Kind()
	if node.Type() == ast.NullType {
		// An empty section is harmless, but an empty value would silently drop
		// a reference value or a limit.
		if isScalar || kind != reflect.Struct && kind != reflect.Map && kind != reflect.Slice {
			d.fail(node, "%s has no value", path)
		}
		return
	}
	switch {
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.decode(node, v.Elem(), path, depth)
	case !isScalar && (kind == reflect.Struct || kind == reflect.Map):
		d.mapping(node, v, path, depth)
	case !isScalar && kind == reflect.Slice:
		items := []ast.Node{node} // a lone value is a list of one
		if list, ok := node.(*ast.SequenceNode); ok {
			items = list.Values
		}
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		for i, item := range items {
			itemPath := join(path, strconv.Itoa(i))
			d.positions[itemPath] = positionOf(item.GetToken())
			d.decode(item, v.Index(i), itemPath, depth+1)
		}
	default:
		if err := setScalar(node, v); err != nil {
			d.fail(node, "%s: %v", path, err)
		}
	}
}

// A pair is one entry of a mapping. A merged one came through "<<" and yields
// to an earlier entry with the same key.
type pair struct {
	*ast.MappingValueNode
	merged bool
}

func (d *decoder) pairs(node ast.Node, path string, depth int, merged bool) []pair {
	var entries []*ast.MappingValueNode
	switch n := node.(type) {
	case *ast.MappingNode:
		entries = n.Values
	case *ast.MappingValueNode:
		entries = []*ast.MappingValueNode{n}
	default:
		d.fail(node, "%s must hold keys and values", where(path))
	}
	var own, inherited []pair
	for _, entry := range entries {
		if d.resolve(entry, depth) == nil {
			break
		}
		if !entry.Key.IsMergeKey() {
			own = append(own, pair{entry, merged})
			continue
		}
		sources := []ast.Node{entry.Value}
		if list, ok := entry.Value.(*ast.SequenceNode); ok {
			sources = list.Values
		}
		for _, source := range sources {
			if source = d.resolve(source, depth+1); source != nil {
				inherited = append(inherited, d.pairs(source, path, depth+1, true)...)
			}
		}
	}
	return append(own, inherited...)
}

func (d *decoder) mapping(node ast.Node, v reflect.Value, path string, depth int) {
	if v.Kind() == reflect.Map && v.IsNil() {
		v.Set(reflect.MakeMap(v.Type()))
	}
	seen := map[string]bool{}
	for _, entry := range d.pairs(node, path, depth, false) {
		var name string
		var key, target reflect.Value
		var err error
		keyNode := d.resolve(entry.Key, depth)
		if keyNode == nil {
			continue
		}
		if v.Kind() == reflect.Map {
			key, target = reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
			err = setScalar(keyNode, key)
			name = fmt.Sprint(key.Interface())
		} else {
			name, target, err = field(v, keyNode)
		}
		switch {
		case err != nil:
			d.fail(entry.Key, "%s: %v", where(path), err)
		case seen[name] && !entry.merged:
			d.fail(entry.Key, "%s is given twice", join(path, name))
		case !seen[name]:
			seen[name] = true
			d.positions[join(path, name)] = positionOf(entry.Key.GetToken())
			d.decode(entry.Value, target, join(path, name), depth+1)
			if key.IsValid() {
				v.SetMapIndex(key, target)
			}
		}
	}
}

// field returns the field of struct v that a key names.
func field(v reflect.Value, key ast.Node) (string, reflect.Value, error) {
	given, err := scalar(key)
	if err != nil {
		return "", reflect.Value{}, err
	}
	var known []string
	for _, f := range reflect.VisibleFields(v.Type()) {
		name, _, _ := strings.Cut(f.Tag.Get("yaml"), ",")
		if name == "" || name == "-" {
			continue
		}
		if strings.EqualFold(name, given) {
			return name, v.FieldByIndex(f.Index), nil
		}
		known = append(known, name)
	}
	return "", reflect.Value{}, fmt.Errorf("unknown key %q; the keys here are %s", given, strings.Join(known, ", "))
}

func scalar(node ast.Node) (string, error) {
	switch n := node.(type) {
	case *ast.LiteralNode:
		return strings.TrimSpace(n.Value.Value), nil
	case *ast.StringNode:
		return strings.TrimSpace(n.Value), nil
	case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.InfinityNode, *ast.NanNode:
		return n.GetToken().Value, nil
	}
	return "", errors.New("want a single value")
}

func setScalar(node ast.Node, v reflect.Value) error {
	text, err := scalar(node)
	if err != nil {
		return err
	}
	switch target := v.Addr().Interface().(type) {
	case encoding.TextUnmarshaler:
		return target.UnmarshalText([]byte(text))
	case *time.Duration:
		*target, err = Duration(text)
		return err
	case *bool:
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			*target = true
		case "false", "no", "off":
			*target = false
		default:
			return fmt.Errorf("want true or false, got %q", text)
		}
	case *int:
		digits, base := strings.ToLower(text), 10
		if rest, ok := strings.CutPrefix(digits, "0x"); ok {
			digits, base = rest, 16
		}
		n, err := strconv.ParseUint(digits, base, strconv.IntSize-1)
		if err != nil {
			return fmt.Errorf("want a whole number, zero or more, got %q", text)
		}
		*target = int(n)
	default:
		v.SetString(text)
	}
	return nil
}

// Duration parses a duration that is not negative, such as 90s, 5m, 1h30m or 7d.
func Duration(text string) (time.Duration, error) {
	compact := strings.ToLower(strings.Join(strings.Fields(text), ""))
	if digits, ok := strings.CutSuffix(compact, "d"); ok {
		if days, err := strconv.ParseUint(digits, 10, 16); err == nil {
			return time.Duration(days) * 24 * time.Hour, nil
		}
	}
	d, err := time.ParseDuration(compact)
	if err != nil || d < 0 {
		return 0, fmt.Errorf("want a duration with a unit, such as 90s, 5m, 1h or 7d, got %q", text)
	}
	return d, nil
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}

func where(path string) string {
	if path == "" {
		return "the top level"
	}
	return path
}

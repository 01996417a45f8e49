package usage

import (
	"bytes"
	"encoding/json"
	"slices"
)

// An object is a JSON object that can be changed without rewriting the rest of it.
type object struct {
	data []byte
	// values says where each member's value is. As in the engines, the last of a name wins.
	values map[string]span
	// end is where a new member goes.
	end int
}

type span struct{ from, to int }

// A length takes the place of a JSON value of which only the size is wanted.
type length int

func (l *length) UnmarshalJSON(data []byte) error {
	*l = length(len(data))
	return nil
}

func parseObject(data []byte) (o object, ok bool) {
	d := json.NewDecoder(bytes.NewReader(data))
	if token, err := d.Token(); err != nil || token != json.Delim('{') {
		return o, false
	}
	o = object{data: data, values: map[string]span{}, end: int(d.InputOffset())}
	for d.More() {
		var size length
		token, err := d.Token()
		name, isName := token.(string)
		if err != nil || !isName || d.Decode(&size) != nil {
			return o, false
		}
		o.end = int(d.InputOffset())
		o.values[name] = span{o.end - int(size), o.end}
	}
	token, err := d.Token()
	return o, err == nil && token == json.Delim('}') && len(bytes.TrimSpace(data[d.InputOffset():])) == 0
}

// get returns a member's value, or nil if it is missing or null.
func (o object) get(name string) []byte {
	if at, ok := o.values[name]; ok && string(o.data[at.from:at.to]) != "null" {
		return o.data[at.from:at.to]
	}
	return nil
}

// with returns a copy of the object's text with a member set. The name needs no escaping.
func (o object) with(name string, value []byte) []byte {
	if at, ok := o.values[name]; ok {
		return slices.Concat(o.data[:at.from], value, o.data[at.to:])
	}
	label := `"` + name + `":`
	if len(o.values) > 0 {
		label = "," + label
	}
	return slices.Concat(o.data[:o.end], []byte(label), value, o.data[o.end:])
}

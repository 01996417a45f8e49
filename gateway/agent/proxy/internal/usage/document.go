package usage

// maxMember and maxKept bound what a Document keeps of one member and of all.
const maxMember, maxKept = 4 << 10, 64 << 10

// A Document finds the figures of a JSON reply of any size as it passes. It keeps
// only the short members of the outermost object.
type Document struct {
	kept []byte
	// member is where the current member starts in kept, and long is set once it is dropped.
	member int
	long   bool

	depth             int
	inString, escaped bool
}

// Scan takes the next bytes of the reply.
func (d *Document) Scan(data []byte) {
	for _, b := range data {
		ends := false
		switch {
		case d.escaped:
			d.escaped = false
		case d.inString:
			d.escaped, d.inString = b == '\\', b != '"'
		case b == '"':
			d.inString = true
		case b == '{' || b == '[':
			d.depth++
			ends = d.depth == 1
		case b == '}' || b == ']':
			d.depth--
			ends = d.depth == 0
		case b == ',':
			ends = d.depth == 1
		}
		switch {
		case ends:
			d.endMember(b)
		case d.long:
		case len(d.kept)-d.member == maxMember || len(d.kept) >= maxKept:
			d.kept, d.long = d.kept[:d.member], true
		default:
			d.kept = append(d.kept, b)
		}
	}
}

// endMember takes the brace or comma between members.
func (d *Document) endMember(b byte) {
	last := len(d.kept) - 1
	switch {
	case d.long && b == ',' || last > maxKept:
	case d.long && last >= 0 && d.kept[last] == ',':
		d.kept[last] = b
	default:
		d.kept = append(d.kept, b)
	}
	d.member, d.long = len(d.kept), false
}

// Figures returns none unless the whole reply was scanned.
func (d *Document) Figures() Figures { return parse(d.kept) }

package policy

import (
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

func manual(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestManualExamplesAreSound(t *testing.T) {
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(manual(t), -1)
	if len(examples) == 0 {
		t.Fatal("the manual has no example")
	}
	for _, example := range examples {
		if p, err := Parse([]byte(example[1])); err != nil || len(p.Warnings()) > 0 {
			t.Errorf("mistakes: %v\nwarnings: %v\nin:\n%s", err, p.Warnings(), example[1])
		}
	}
}

func TestManualHasEveryKey(t *testing.T) {
	tables := strings.Join(regexp.MustCompile(`(?m)^\|.*`).FindAllString(manual(t), -1), "\n")
	var walk func(reflect.Type)
	walk = func(typ reflect.Type) {
		switch typ.Kind() {
		case reflect.Map, reflect.Slice:
			walk(typ.Elem())
		case reflect.Struct:
			for _, field := range reflect.VisibleFields(typ) {
				if key := field.Tag.Get("yaml"); key != "" {
					if !strings.Contains(tables, "`"+key+"`") {
						t.Errorf("no table of the manual has the key %s", key)
					}
					walk(field.Type)
				}
			}
		default:
		}
	}
	walk(reflect.TypeFor[pool]())
}

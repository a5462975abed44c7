package config

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxMistakes keeps one wrong indentation from filling the screen.
const maxMistakes = 10

// proofreader compares the file with the Config type before it is decoded, because only the file's nodes know their
// lines. Its messages quote a value only where a number or the like is needed, since any other could be a password.
type proofreader struct {
	mistakes []error
	// lines holds the line of each key, by a path such as sources.db.url.
	lines map[string]int
}

func proofread(root *yaml.Node) *proofreader {
	p := &proofreader{lines: map[string]int{}}
	p.check("", root, reflect.TypeFor[Config]())
	return p
}

func (p *proofreader) err() error {
	return errors.Join(p.mistakes[:min(len(p.mistakes), maxMistakes)]...)
}

// withLine adds the line to an error that begins with a key's path, or with the path of something that is missing below a key.
func (p *proofreader) withLine(err error) error {
	if err == nil {
		return nil
	}
	path, _, _ := strings.Cut(err.Error(), " ")
	for keys := strings.Split(strings.TrimRight(path, ":,"), "."); len(keys) > 0; keys = keys[:len(keys)-1] {
		if line, ok := p.lines[strings.Join(keys, ".")]; ok {
			return fmt.Errorf("line %d: %w", line, err)
		}
	}
	return err
}

func (p *proofreader) note(line int, format string, args ...any) {
	p.mistakes = append(p.mistakes, fmt.Errorf("line %d: %s", line, fmt.Sprintf(format, args...)))
}

// check notes where a node does not fit the type that it is to be decoded into.
func (p *proofreader) check(path string, node *yaml.Node, into reflect.Type) {
	node = resolved(node)
	for into.Kind() == reflect.Pointer {
		into = into.Elem()
	}
	switch kind := into.Kind(); {
	case node.Tag == "!!null":
	case kind == reflect.Slice:
		p.checkList(path, node, into)
	case node.Kind == yaml.ScalarNode && takesValue(into):
		p.checkValue(path, node, into)
	case node.Kind == yaml.MappingNode && (kind == reflect.Map || len(fieldsOf(into)) > 0):
		p.checkKeys(path, node, into)
	default:
		p.note(p.lines[path], "%s is %s; it must be %s", path, found(node), needed(into))
	}
}

// checkList takes a single item for a list of one, unless it looks like several that lack their brackets or spaces.
func (p *proofreader) checkList(path string, node *yaml.Node, list reflect.Type) {
	unquoted := node.Kind == yaml.ScalarNode && node.Style == 0
	switch {
	case node.Kind == yaml.SequenceNode:
		for i, item := range node.Content {
			itemPath := path + "." + strconv.Itoa(i)
			p.lines[itemPath] = item.Line
			p.check(itemPath, item, list.Elem())
		}
	case unquoted && strings.Contains(node.Value, ","):
		p.note(p.lines[path], "%s is one value with a comma in it; it must be %s, or quoted if the comma is part of it", path, needed(list))
	case unquoted && dashWithoutSpace.MatchString(node.Value):
		p.note(node.Line, "%s is one value that begins with a dash; it must be a list, with a space after each dash", path)
	case node.Kind == yaml.MappingNode && !hasKeyOf(node, list.Elem()):
		p.note(p.lines[path], "%s is %s; it must be %s", path, found(node), needed(list))
	default:
		p.check(path, node, list.Elem())
	}
}

var dashWithoutSpace = regexp.MustCompile(`^-\D`)

func hasKeyOf(mapping *yaml.Node, item reflect.Type) bool {
	for key := range entries(mapping) {
		if _, ok := fieldNamed(item, key.Value); ok {
			return true
		}
	}
	return false
}

func (p *proofreader) checkValue(path string, node *yaml.Node, into reflect.Type) {
	err := decode(node.Value, reflect.New(into).Interface())
	if err == nil {
		return
	}
	for errors.Unwrap(err) != nil { // the decoder's wrappers name Go's types
		err = errors.Unwrap(err)
	}
	p.note(node.Line, "%s %v", path, err)
}

func (p *proofreader) checkKeys(path string, mapping *yaml.Node, into reflect.Type) {
	for key, value := range entries(mapping) {
		keyPath := strings.TrimPrefix(path+"."+key.Value, ".")
		if _, overridden := p.lines[keyPath]; overridden {
			continue
		}
		p.lines[keyPath] = key.Line
		if into.Kind() == reflect.Map {
			p.check(keyPath, value, into.Elem())
		} else if field, ok := fieldNamed(into, key.Value); ok {
			p.check(keyPath, value, field.of)
		} else if name, _, glued := strings.Cut(key.Value, ":"); glued {
			p.note(key.Line, "%s has no space after its colon; it needs one", strings.TrimSuffix(keyPath, key.Value)+name)
		} else {
			p.note(key.Line, "unknown key %s; check its spelling and indentation: the keys there are %s", keyPath, keysOf(into))
		}
	}
}

func resolved(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// entries yields a mapping's keys and values, and then those that << merges into it.
func entries(mapping *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		for pending := []*yaml.Node{mapping}; len(pending) > 0; pending = pending[1:] {
			next := resolved(pending[0])
			if next.Kind == yaml.SequenceNode {
				pending = append(pending, next.Content...)
				continue
			}
			for pair := range slices.Chunk(next.Content, 2) {
				if pair[0].Tag == "!!merge" {
					pending = append(pending, pair[1])
				} else if !yield(resolved(pair[0]), pair[1]) {
					return
				}
			}
		}
	}
}

// field is a key of a section.
type field struct {
	key string
	of  reflect.Type
}

// fieldsOf returns a section's keys, or none if the type is not a section.
func fieldsOf(section reflect.Type) (fields []field) {
	if section.Kind() != reflect.Struct {
		return nil
	}
	for f := range section.Fields() {
		switch key := f.Tag.Get("yaml"); key {
		case "", "-":
		case ",squash":
			fields = append(fields, fieldsOf(f.Type)...)
		default:
			fields = append(fields, field{key, f.Type})
		}
	}
	return fields
}

func fieldNamed(section reflect.Type, key string) (field, bool) {
	for _, f := range fieldsOf(section) {
		if strings.EqualFold(f.key, key) {
			return f, true
		}
	}
	return field{}, false
}

func keysOf(section reflect.Type) string {
	var keys []string
	for _, f := range fieldsOf(section) {
		keys = append(keys, f.key)
	}
	return strings.Join(keys, ", ")
}

// takesValue reports whether a type can be written as a single value.
func takesValue(t reflect.Type) bool {
	return t.Kind() != reflect.Map && t.Kind() != reflect.Struct || reflect.PointerTo(t).Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

func found(node *yaml.Node) string {
	switch node.Kind {
	case yaml.SequenceNode:
		return "a list"
	case yaml.MappingNode:
		return "a mapping of keys to values"
	default:
		return "a single value"
	}
}

// needed says how a type is written.
func needed(t reflect.Type) string {
	switch keys := keysOf(t); {
	case t.Kind() == reflect.Slice:
		return "a list, such as [a, b]"
	case t.Kind() == reflect.Map:
		return "a mapping, with a line such as `name: ...` for each entry and no dashes"
	case keys == "":
		return "a single value, quoted if it begins with [ or { or has a colon before a space"
	case takesValue(t):
		return "a single value, or a mapping with keys out of " + keys
	default:
		return "a mapping with keys out of " + keys
	}
}

// tabbedKey matches a line that has a tab in its indentation, and captures its key if it has one.
var tabbedKey = regexp.MustCompile(`(?m)^ *\t[ \t]*(?:([\w.-]+):|[^\s#])`)

// syntaxError explains why the text is not YAML. The parser's own message for a tab does not mention it, and may name another line.
func syntaxError(text []byte, err error) error {
	at := tabbedKey.FindSubmatchIndex(text)
	if at == nil {
		return fmt.Errorf("%w; save it as UTF-8, indent with spaces, follow each colon with a space, put a pattern that begins with * in quotes, and inside [] or {} quote a value that has ${...}", err)
	}
	subject := "it"
	if at[2] >= 0 {
		subject = string(text[at[2]:at[3]])
	}
	return fmt.Errorf("line %d: %s is indented with a tab; indent with spaces", 1+bytes.Count(text[:at[0]], []byte("\n")), subject)
}

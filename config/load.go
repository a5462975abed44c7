package config

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-viper/mapstructure/v2"
	"go.yaml.in/yaml/v3"
)

// Example is the commented file that `tailrace init` writes.
//
//go:embed example.yaml
var Example string

// Load reads, checks and completes the file at path. Relative paths in it are
// taken from the file's folder, so that every command finds the same files.
func Load(path string) (*Config, error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no config file %s; write one with `tailrace init`, or name yours with -c", path)
	}
	if err != nil {
		return nil, err
	}
	c, err := parse(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	c.Digest = sha256.Sum256(text)
	for _, file := range []*string{&c.DataDir, &c.NATS.Credentials, &c.NATS.TLS.CA, &c.NATS.TLS.Cert, &c.NATS.TLS.Key} {
		if strings.HasPrefix(*file, "~") {
			return nil, fmt.Errorf("%s: only a shell expands the ~ in %s; write ${HOME}", path, *file)
		}
		if *file != "" && !filepath.IsAbs(*file) {
			*file = filepath.Join(filepath.Dir(path), *file)
		}
	}
	c.DataDir = inVolume(c.DataDir, filepath.Dir(path))
	return c, nil
}

// dataDirVariable replaces the default data_dir. The container image sets it to its volume.
const dataDirVariable = "TAILRACE_DATA_DIR"

// inVolume applies dataDirVariable, unless the config names another folder or the default one is already in use.
func inVolume(dataDir, configDir string) string {
	if _, err := os.Stat(dataDir); dataDir != filepath.Join(configDir, "data") || err == nil {
		return dataDir
	}
	return cmp.Or(os.Getenv(dataDirVariable), dataDir)
}

func parse(text []byte) (*Config, error) {
	root, err := readYAML(text)
	if err != nil {
		return nil, err
	}
	var tree map[string]any
	if err := root.Decode(&tree); err != nil {
		return nil, err
	}
	proof := proofread(root)
	if err := proof.err(); err != nil {
		return nil, err
	}
	var c Config
	if err := decode(tree, &c); err != nil {
		return nil, err
	}
	return &c, proof.withLine(c.complete())
}

// decode fills in what result points to, from a value's text or from a tree of them.
func decode(value, result any) error {
	decoder, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{
		Result:           result,
		TagName:          "yaml",
		WeaklyTypedInput: true, // every value is text, even where a number is needed
		DecodeHook: mapstructure.ComposeDecodeHookFunc(
			mapstructure.DecodeHookFuncType(expandVariables),
			mapstructure.DecodeHookFuncType(parseScalar),
			mapstructure.TextUnmarshallerHookFunc(),
		),
	})
	if err != nil {
		return err
	}
	return decoder.Decode(value)
}

// readYAML parses the file, and keeps each value as the text that was written.
// YAML would otherwise guess types, and turn a status of 01 into the number 1.
func readYAML(text []byte) (*yaml.Node, error) {
	var document yaml.Node
	documents := yaml.NewDecoder(bytes.NewReader(text))
	switch err := documents.Decode(&document); {
	case errors.Is(err, io.EOF):
		return &yaml.Node{Kind: yaml.MappingNode}, nil
	case err != nil:
		return nil, syntaxError(text, err)
	case document.Content[0].Kind != yaml.MappingNode:
		return nil, errors.New("the file must hold keys such as sources; `tailrace init -c -` prints an example")
	case !errors.Is(documents.Decode(&yaml.Node{}), io.EOF):
		return nil, errors.New("a line of --- starts a second document; remove it")
	}
	keepText(&document)
	return document.Content[0], nil
}

// keepText marks every value as a string, except null and the merge key.
func keepText(node *yaml.Node) {
	if node.Kind == yaml.ScalarNode && node.Tag != "!!null" && node.Tag != "!!merge" {
		node.Tag = "!!str"
	}
	for _, child := range node.Content {
		keepText(child)
	}
}

// parseScalar decodes durations, booleans and numbers, with errors that say how to write one.
func parseScalar(_, to reflect.Type, value any) (parsed any, err error) {
	var needed string
	switch text, isText := value.(string); {
	case isText && to == reflect.TypeFor[time.Duration]():
		parsed, err = time.ParseDuration(text)
		needed = "written with a unit of h, m, s or ms, such as 168h"
	case isText && to.Kind() == reflect.Bool:
		parsed, err = strconv.ParseBool(text)
		needed = "true or false"
	case isText && text != "" && (to.Kind() == reflect.Int || to == reflect.TypeFor[int64]()):
		parsed, err = strconv.ParseInt(text, 0, to.Bits())
		needed = "a whole number"
	case isText && text != "" && to.Kind() == reflect.Uint32:
		parsed, err = strconv.ParseUint(text, 0, to.Bits())
		needed = "a whole number from 0 to 4294967295"
	case isText && text != "" && to.Kind() == reflect.Float64:
		parsed, err = strconv.ParseFloat(text, 64)
		needed = "a number, such as 6 or 6.5"
	default:
		return value, nil
	}
	if err != nil {
		return nil, fmt.Errorf("is %q; it must be %s", value, needed)
	}
	return parsed, nil
}

// variable matches ${NAME}. It also matches the shell's ${NAME:-default}, so that this is refused and not used as literal text.
var variable = regexp.MustCompile(`\$\{\w[^}]*\}`)

// expandVariables replaces ${VAR} in values after the YAML is parsed, so that
// neither comments nor a variable's own text can change the file's meaning.
func expandVariables(_, to reflect.Type, value any) (any, error) {
	text, isText := value.(string)
	if !isText || to.Kind() == reflect.Pointer && to.Elem().Kind() == reflect.String {
		return value, nil // the decoder calls this again for the string that a *string points to
	}
	var unset error
	text = variable.ReplaceAllStringFunc(text, func(reference string) string {
		name, _, hasDefault := strings.Cut(reference[2:len(reference)-1], ":")
		found, ok := os.LookupEnv(name)
		if hasDefault {
			unset = fmt.Errorf("gives ${%s} a default, which only a shell can", name)
		} else if !ok {
			unset = fmt.Errorf("needs the environment variable %s, which is not set", name)
		}
		return found
	})
	return text, unset
}

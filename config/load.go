package config

import (
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/go-viper/mapstructure/v2"
	"go.yaml.in/yaml/v3"
)

// Example is the commented file that `tailrace init` writes.
//
//go:embed example.yaml
var Example string

// Load reads, checks and completes the file at path. A relative data_dir is
// taken from the file's folder, so that every command finds the same one.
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
	if !filepath.IsAbs(c.DataDir) {
		c.DataDir = filepath.Join(filepath.Dir(path), c.DataDir)
	}
	return c, nil
}

func parse(text []byte) (*Config, error) {
	var tree map[string]any
	if err := yaml.Unmarshal(text, &tree); err != nil {
		return nil, err
	}

	var (
		c    Config
		keys mapstructure.Metadata
	)
	decoder, err := mapstructure.NewDecoder(&mapstructure.DecoderConfig{
		Result:           &c,
		Metadata:         &keys,
		TagName:          "yaml",
		WeaklyTypedInput: true, // a variable's value is text even where a number is needed
		DecodeHook: mapstructure.ComposeDecodeHookFunc(
			expandVariables(),
			mapstructure.StringToTimeDurationHookFunc(),
			mapstructure.TextUnmarshallerHookFunc(),
		),
	})
	if err != nil {
		return nil, err
	}
	if err := decoder.Decode(tree); err != nil {
		return nil, errors.Unwrap(err)
	}
	if len(keys.Unused) > 0 {
		slices.Sort(keys.Unused)
		dotted := strings.NewReplacer("[", ".", "]", "").Replace(strings.Join(keys.Unused, ", "))
		return nil, fmt.Errorf("unknown key %s; check its spelling and indentation against `tailrace init -c -`", dotted)
	}
	return &c, c.complete()
}

var variable = regexp.MustCompile(`\$\{\w+\}`)

// expandVariables replaces ${VAR} in values after the YAML is parsed, so that
// neither comments nor a variable's own text can change the file's meaning.
func expandVariables() mapstructure.DecodeHookFuncType {
	return func(_, to reflect.Type, value any) (any, error) {
		text, isText := value.(string)
		if !isText || to.Kind() == reflect.Pointer && to.Elem().Kind() == reflect.String {
			return value, nil // behind a pointer, the text comes by again
		}
		var unset error
		text = variable.ReplaceAllStringFunc(text, func(reference string) string {
			name := reference[2 : len(reference)-1]
			found, ok := os.LookupEnv(name)
			if !ok {
				unset = fmt.Errorf("needs the environment variable %s, which is not set", name)
			}
			return found
		})
		return text, unset
	}
}

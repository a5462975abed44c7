package sweep

import (
	"fmt"
	"path/filepath"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/identity/sheet"
)

// ReadFile reads a sample from a CSV file, in any form that package sheet accepts.
func ReadFile(path string, settings *config.Identity, options Options) (*Sample, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	b, err := newBuilder("file "+absolute, settings, options)
	if err != nil {
		return nil, err
	}
	format := sheet.Format{
		Encoding: options.Encoding, CountKnown: b.headings.countFields,
		Needed: fmt.Sprintf("the columns %s, in English or Polish, or as given with --column", requiredFields),
	}
	if err := format.Read(path, b.add); err != nil {
		return nil, err
	}
	sample, err := b.finish()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return sample, nil
}

// Package sheet reads CSV files as people and their spreadsheets save them: with any usual
// separator, title rows above the header, empty rows, a byte order mark, or gzipped.
package sheet

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileBytes = 1 << 30 // unpacked; about eight million persons
	maxTitleRows = 50
)

// Format says what to expect of a file.
type Format struct {
	// Encoding names that of a file without a byte order mark. Empty means UTF-8.
	Encoding string
	// CountKnown says how many known columns a row would name if it were the header. A header has at least two.
	CountKnown func(cells []string) int
	// Needed completes "it must name ..." in the error for a file without a header.
	Needed string
}

// Read calls visit with the header and then with each row, as Rows.Add does.
func (f Format) Read(path string, visit func(line int, cells []string) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := f.read(file, &Rows{Visit: visit}); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (f Format) read(file io.Reader, rows *Rows) error {
	data, err := unpack(file)
	if err != nil {
		return err
	}
	text, err := decode(data, f.Encoding)
	if err != nil {
		return err
	}
	reader, titleRows := f.findHeader(text)
	if reader == nil {
		return fmt.Errorf("none of the first %d lines is a header; it must name %s", maxTitleRows, f.Needed)
	}
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if broken, ok := errors.AsType[*csv.ParseError](err); ok {
			return fmt.Errorf(`line %d: %w; a cell that holds " must be in quotes, with that one doubled`, titleRows+broken.StartLine, broken.Err)
		}
		line, _ := reader.FieldPos(0)
		if err := rows.Add(titleRows+line, cells); err != nil {
			return err
		}
	}
}

func unpack(file io.Reader) ([]byte, error) {
	buffered := bufio.NewReader(file)
	file = buffered
	switch magic, _ := buffered.Peek(4); { // a failed read fails again below
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		unzipped, err := gzip.NewReader(file)
		if err != nil {
			return nil, err
		}
		file = unzipped
	case string(magic) == "PK\x03\x04" || string(magic) == "\xd0\xcf\x11\xe0":
		return nil, errors.New("this is a workbook or a zip archive; save the sheet as CSV")
	}
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if len(data) > maxFileBytes {
		return nil, errors.New("the file is larger than 1 GiB, which is the most that can be read")
	}
	return data, err
}

// decode gives UTF-8 whose lines end in \n. It guesses no encoding: the two that are used in Poland
// differ in only a few letters, so the wrong one would give names that look almost right.
func decode(data []byte, name string) ([]byte, error) {
	var decoder transform.Transformer = transform.Nop
	if name != "" {
		named, err := htmlindex.Get(name)
		if err != nil {
			return nil, fmt.Errorf("--encoding is %q; it must be a name such as windows-1250 or iso-8859-2", name)
		}
		decoder = named.NewDecoder()
	}
	text, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(decoder), encoding.UTF8Validator), data)
	if err != nil {
		return nil, fmt.Errorf("line %d is not UTF-8; add --encoding windows-1250 if Excel saved the file on Polish Windows, "+
			"or name another encoding such as iso-8859-2, or save it as CSV UTF-8", bytes.Count(text, []byte("\n"))+1)
	}
	if !bytes.ContainsRune(text, '\n') {
		text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n")) // Excel's "CSV (Macintosh)"
	}
	return text, nil
}

// findHeader picks the line and separator that give the most known headings, and returns a
// reader that starts at that line.
func (f Format) findHeader(text []byte) (best *csv.Reader, titleRows int) {
	most := 1 // one known word may be a title
	for skipped := 0; skipped < maxTitleRows && len(text) > 0; skipped++ {
		line, rest, _ := bytes.Cut(text, []byte("\n"))
		for _, separator := range ",;\t|" {
			header, _ := newReader(line, separator).Read() // a title need not be valid CSV
			if known := f.CountKnown(header); known > most {
				most, best, titleRows = known, newReader(text, separator), skipped
			}
		}
		text = rest
	}
	return best, titleRows
}

func newReader(text []byte, separator rune) *csv.Reader {
	reader := csv.NewReader(bytes.NewReader(text))
	reader.Comma, reader.FieldsPerRecord, reader.ReuseRecord = separator, -1, true
	reader.TrimLeadingSpace = separator != '\t'
	return reader
}

// Package names holds public lists of the commonest given names and surnames in Poland, for customer matching and
// for generated test data. README.md gives their source. The rules for spellings are in processors/identity/person.
package names

import (
	"embed"
	"encoding/csv"
	"strconv"
	"strings"
)

//go:embed *.csv
var files embed.FS

// List is one of the lists.
type List string

// The lists, each with the commonest name first.
const (
	FirstFemale List = "first-female.csv"
	FirstMale   List = "first-male.csv"
	LastFemale  List = "last-female.csv"
	LastMale    List = "last-male.csv"
)

// Name is a name and how many bear it.
type Name struct {
	Text   string
	Living int
	Young  int // born from 2000 to 2019; known for given names only
}

// Read parses the list anew.
func (l List) Read() []Name {
	rows := must(csv.NewReader(strings.NewReader(string(must(files.ReadFile(string(l)))))).ReadAll())[1:]
	list := make([]Name, len(rows))
	for i, row := range rows {
		list[i] = Name{Text: row[0], Living: must(strconv.Atoi(row[1]))}
		for _, births := range row[2:] {
			list[i].Young += must(strconv.Atoi(births))
		}
	}
	return list
}

// must is for reading the embedded files, which only a broken build can make fail.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

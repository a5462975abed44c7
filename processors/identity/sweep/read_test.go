package sweep

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/parallel"
	"github.com/tailrace/tailrace/processors/identity"
	"github.com/tailrace/tailrace/processors/identity/person"
)

const (
	header      = "person_id,order_id,ordered_at,first_name,last_name,gender,birth_date\n"
	plainSample = header +
		"1,10,2024-06-21T14:30:00Z,Łucja,Śliwińska,K,1980-03-25\n" +
		"2,10,2024-06-21T14:30:00Z,Jan,Żak,M,1979-02-01\n"
	polishSample = "Próbka \"klientów\";;;\r\n;;;\r\nID osoby;Nr zamówienia;Data zamówienia;Imię;Nazwisko;Płeć;Data urodzenia\r\n" +
		"1;10;21.06.2024 14:30;Łucja;Śliwińska;K;25.03.1980\r\n;;;;;;\r\n" +
		"2;10;21.06.2024 14:30;Jan;Żak;M;1.02.1979\r\n"
)

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "sample.csv")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func read(t *testing.T, content string, options Options) (*Sample, error) {
	t.Helper()
	return ReadFile(writeFile(t, content), &config.Identity{SoldStatus: []string{"Sprzedana"}}, options)
}

func ordersOf(s *Sample) []identity.RawOrder { return parallel.Map(s.soldOrders(), s.rawOrder) }

func TestSpreadsheetFilesReadAlike(t *testing.T) {
	encode := func(e encoding.Encoding, text string) string {
		encoded, err := e.NewEncoder().String(text)
		require.NoError(t, err)
		return encoded
	}
	replace := func(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(plainSample) }
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, err := zipper.Write([]byte(plainSample))
	require.NoError(t, err)
	require.NoError(t, zipper.Close())

	want, err := read(t, plainSample, Options{})
	require.NoError(t, err)
	require.Equal(t, "Łucja", want.rows[0].fields()[firstName])

	for name, c := range map[string]struct {
		content string
		Options
	}{
		"Polish Excel":      {encode(charmap.Windows1250, polishSample), Options{Encoding: "windows-1250"}},
		"byte order mark":   {content: "\ufeff" + polishSample},
		"Unicode text":      {content: encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), replace(",", "\t"))},
		"ISO 8859-2":        {encode(charmap.ISO8859_2, polishSample), Options{Encoding: "iso-8859-2"}},
		"gzip":              {content: zipped.String()},
		"Macintosh":         {content: replace("\n", "\r")},
		"full-width digits": {content: replace("2,10,", "2,１０,", "1979", "１９７９")},
		"separator hint":    {content: "sep=|\n" + replace(",", "|")},
		"total below":       {content: plainSample + "Razem: 2\n"},
		"day first":         {content: replace("1980-03-25", "25/03/1980", "1979-02-01", "01/02/1979")},
		"month first":       {content: replace("1980-03-25", "3/25/1980", "1979-02-01", "2/1/1979")},
		"order given":       {replace("1979-02-01", "2/1/1979"), Options{DateOrder: MonthFirst}},
		"day numbers":       {content: replace("1980-03-25", "29305", "2024-06-21T14:30:00Z", "45464.604167")},
		"months in words":   {content: replace("1980-03-25", "25 marca 1980 r.", "1979-02-01", "1 Feb 1979")},
		"time zone":         {content: replace("T14:30:00Z", " 16:30:00+02")},
		"ids with a point":  {content: replace(",10,", ",10.0,")},
		"a heading of mine": {replace("last_name", "nazw"), Options{Columns: map[string]string{"last_name": "NAZW"}}},
	} {
		t.Run(name, func(t *testing.T) {
			got, err := read(t, c.content, c.Options)
			require.NoError(t, err)
			assert.Equal(t, ordersOf(want), ordersOf(got))
		})
	}
}

func TestBadFilesAreExplained(t *testing.T) {
	row := func(id, birth string) string { return id + ",10,,Jan,Żak,M," + birth + "\n" }
	for message, content := range map[string]string{
		"none of the first 50 lines is a header": "1,Jan,Żak\n",
		"no column holds gender":                 "imię;nazwisko;data urodzenia\n",
		`two columns are headed "Imię"`:          "Imię;imie;nazwisko;płeć;data urodzenia\n",
		"line 4 is not UTF-8; add --encoding":    plainSample + "3,10,,Jan,D\xb1b,M,1980-03-25\n",
		"no persons":                             header,
		"save the sheet as CSV":                  "PK\x03\x04",
		"line 3 has 8 cells":                     "title\n" + header + row("1", "1980-03-25,more"),
		"cut short":                              plainSample + "3,10,,Ja",
		"line 2: extraneous or missing":          header + `1,10,,"Jan,Żak,M,1980-03-25` + "\n" + row("2", ""),
		"lines 2 and 3 both have person_id":      header + row("1", "") + row("1", ""),
		"line 2 has no person_id":                header + row("", "1980-03-25"),
		"rounded number":                         header + row("1.2E+15", "1980-03-25"),
		"day or the month":                       header + row("1", "01/02/1980"),
		"line 3 one with the month first":        header + row("1", "25/02/1980") + row("2", "02/25/1980"),
		"with the year in full":                  header + row("1", "25.03.80"),
		`no row has the status "Sprzedana"`:      "status," + header + "sold," + row("1", ""),
	} {
		_, err := read(t, content, Options{})
		assert.ErrorContains(t, err, message)
	}
}

func TestAFewBadValuesAreReported(t *testing.T) {
	sample, err := read(t, plainSample+"3,11,,Jan,Żak,M,1980-02-30\n4,12,,Jan,Żak,?,\n5,13,,Jan,Żak,M,brak\n", Options{})
	require.NoError(t, err)
	assert.Equal(t, []string{
		"values of birth_date not understood, taken as missing: 1, the first on line 4",
		"genders not understood, taken as missing: 1, the first on line 5",
	}, sample.Warnings)
}

func TestIdsAreNoFormulas(t *testing.T) {
	for id, want := range map[string]string{"17": "17", "-17": "-17", "A-1": "A-1", "=1+1": "'=1+1", "@x": "'@x", "a;=1+1": "a;'=1+1"} {
		assert.Equal(t, want, escapeFormula(id))
	}
}

func TestSparseRowsDoNotShiftTheNumbering(t *testing.T) {
	sample, err := read(t, "imię;nazwisko;płeć;data urodzenia\nJan;Kowalski;;\nOla;;;\nEwa;Żak;K;1980-03-25\nRazem;3\n", Options{})
	require.NoError(t, err)
	var got []string
	for _, r := range sample.rows {
		got = append(got, r.fields()[personID]+" "+r.fields()[firstName])
	}
	assert.Equal(t, []string{"1 Jan", "3 Ewa"}, got)
}

func TestAFieldInSeveralColumns(t *testing.T) {
	const content = "imię;nazwisko;płeć;data urodzenia;Ulica;Dom;Lokal;Tel1;Tel2\n" +
		"Jan;Żak;M;1980-03-25;Prusa;24a;51;;600312088\nEwa;Żak;K;1980-03-25;3 Maja;7;-;600312088;225551840\n"
	mapped := &config.PersonMapping{PersonFields: config.PersonFields{Street: []string{"Ulica", "Dom", "Lokal"}}}
	sample, err := ReadFile(writeFile(t, content), &config.Identity{Persons: mapped}, Options{Columns: map[string]string{"phone": "tel1+tel2"}})
	require.NoError(t, err)
	orders := ordersOf(sample)
	persons := slices.Concat(orders[0].Persons, orders[1].Persons)
	assert.Equal(t, []string{"Prusa 24a/51", "3 Maja 7"}, []string{persons[0].Street, persons[1].Street})
	assert.Equal(t, []string{"600312088", person.JoinContacts([]string{"600312088", "225551840"})}, []string{persons[0].Phone, persons[1].Phone})
}

func TestAMissingOrderIDIsNoOrder(t *testing.T) {
	sample, err := read(t, header+"1,NULL,,Anna,Lis,K,1990-05-17\n2,NULL,,Anna,Wrona,K,1990-05-17\n3,#N/A,,Jan,Żak,M,1979-02-01\n", Options{})
	require.NoError(t, err)
	assert.Len(t, ordersOf(sample), 3)
}

func TestAnEmptyColumnIsNamed(t *testing.T) {
	sample, err := read(t, header+"1,10,,,Lis,K,1990-05-17\n", Options{})
	require.NoError(t, err)
	require.NotEmpty(t, sample.Warnings)
	assert.Contains(t, sample.Warnings[0], "no row has a first_name")
}

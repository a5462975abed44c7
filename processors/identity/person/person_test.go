package person

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func normalized(raw Raw) Person {
	p, _ := Normalize(raw)
	return p
}

func TestFirstNames(t *testing.T) {
	for _, c := range []struct{ typed, gender, shown, key, middle string }{
		{"  KATARZYNA ", "K", "Katarzyna", "katarzyna", ""},
		{"kasia", "K", "Katarzyna", "katarzyna", ""},
		{"JANEK", "M", "Jan", "jan", ""},
		{"Goska", "K", "Małgorzata", "malgorzata", ""},
		{"Ania Maria", "K", "Anna Maria", "anna", "maria"},
		{"Pati", "K", "Patrycja", "patrycja", ""},
		{"Pati", "M", "Patryk", "patryk", ""},
		{"Ola", "K", "Ola", "ola", ""},
		{"Bartek", "M", "Bartek", "bartek", ""},
		{"Lena", "K", "Lena", "lena", ""},
		{"Bill", "M", "Bill", "bill", ""},
		{"dr Łukasz", "M", "Łukasz", "lukasz", ""},
		{"Bozena\u00a0", "K", "Bozena", "bozena", ""},
		{"Boz\u0307ena", "K", "Bożena", "bozena", ""},
		{"JEAN-PIERRE", "M", "Jean-Pierre", "jean", "pierre"},
		{"Олена", "F", "Олена", "olena", ""},
		{"丽", "F", "丽", "丽", ""},
		{"brak", "K", "", "", ""},
		{"-", "K", "", "", ""},
	} {
		p := normalized(Raw{FirstName: c.typed, LastName: "Nowak", Gender: c.gender})
		assert.Equal(t, []string{c.shown, c.key, c.middle}, []string{p.FirstName, p.Keys.First, p.Keys.Middle}, c.typed)
	}
}

func TestSurnames(t *testing.T) {
	for typed, want := range map[string][2]string{
		"WIŚNIEWSKA":       {"Wiśniewska", "wisniewski"},
		"nowak - zawadzka": {"Nowak-Zawadzka", "nowak zawadzki"},
		"Nowak Górecka":    {"Nowak Górecka", "nowak gorecki"},
		"McDonald":         {"McDonald", "mcdonald"},
		"o'brien":          {"O'Brien", "obrien"},
		"van der Berg":     {"van der Berg", "berg"},
		"Müßig":            {"Müßig", "mussig"},
		"Null":             {"Null", "null"},
		"NULL":             {"", ""},
	} {
		p := normalized(Raw{FirstName: "Anna", LastName: typed})
		assert.Equal(t, want, [2]string{p.LastName, p.Keys.Last}, typed)
	}
}

func TestOtherShapesOfALetterAreThatLetter(t *testing.T) {
	assert.Equal(t,
		normalized(Raw{"Yuki", "Mori", "F", "1990-05-17", "yuki@example.com", "+81 90 1234 5670", "Polna 7", "00-950", "Tokyo", "LDE4071"}),
		normalized(Raw{"Ｙｕｋｉ", "Ｍｏｒｉ", "Ｆ", "１９９０－０５－１７", "ｙｕｋｉ＠ｅｘａｍｐｌｅ．ｃｏｍ", "＋８１ ９０ １２３４ ５６７０", "Ｐｏｌｎａ　７", "００－９５０", "Ｔｏｋｙｏ", "ＬＤＥ４０７１"}))
	for _, pair := range [][2]string{
		{"ｹﾞﾝ", "ゲン"}, {"ケ゛ン", "ゲン"}, {"げん", "ゲン"}, {"Soﬁa", "Sofia"}, {"Ĳsbrand", "IJsbrand"}, {"O´Brien", "O'Brien"},
		{"ΝΙΚΟΣ", "Νίκος"}, {"مُحَمَّد", "محمد"}, {"דָּוִד", "דוד"}, {"葛\U000E0100", "葛"},
	} {
		assert.Equal(t, Words(pair[1]), Words(pair[0]))
	}
}

func TestAMarkCanMakeAnotherLetter(t *testing.T) {
	for _, pair := range [][2]string{{"ケン", "ゲン"}, {"はな", "ぱな"}, {"कमल", "कमला"}, {"सुमन", "समन"}, {"มาลี", "มาลิ"}} {
		assert.NotEqual(t, Words(pair[1]), Words(pair[0]))
	}
	assert.Len(t, Words("सीता"), 1)
}

func TestSwappedNames(t *testing.T) {
	assert.Equal(t,
		normalized(Raw{FirstName: "Katarzyna", LastName: "Kowalska", Gender: "K"}),
		normalized(Raw{FirstName: "Kowalska", LastName: "Kasia", Gender: "K"}))

	foreign := normalized(Raw{FirstName: "Tarquin", LastName: "James", Gender: "M"})
	assert.Equal(t, "Tarquin James", foreign.FirstName+" "+foreign.LastName)
}

func TestSameName(t *testing.T) {
	for _, pair := range [][2]string{
		{"ola", "olga"}, {"ola", "aleksandra"}, {"bartek", "bartlomiej"}, {"bill", "will"}, {"olena", "helena"},
		{"klemensik", "klemens"}, {"sylwiunia", "sylwia"}, {"gosiunia", "malgorzata"},
	} {
		assert.True(t, SameName(pair[0], pair[1]) && SameName(pair[1], pair[0]), pair)
	}
	for _, pair := range [][2]string{{"olga", "aleksandra"}, {"bartosz", "bartlomiej"}, {"marek", "marcin"}, {"maria", "marta"}} {
		assert.False(t, SameName(pair[0], pair[1]), pair)
	}
}

func TestSound(t *testing.T) {
	for _, pair := range [][2]string{
		{"Rzepka", "Żepka"}, {"Chmiel", "Hmiel"}, {"Dąbrowski", "Dombrovsky"}, {"Góral", "Gural"},
		{"Stępień", "Stempień"}, {"Zając", "Zajonc"}, {"Przybył", "Pszybył"}, {"Jagiełło", "Jagieło"},
	} {
		assert.Equal(t, Sound(Fold(pair[0])), Sound(Fold(pair[1])), pair)
	}
	assert.NotEqual(t, Sound("nowak"), Sound("nowik"))
}

func TestGenders(t *testing.T) {
	for want, spellings := range map[Gender]string{Female: "K,k,F, kobieta ,Female", Male: "M,MĘŻCZYZNA,mezczyzna,male", "": ",?,x"} {
		for typed := range strings.SplitSeq(spellings, ",") {
			assert.Equal(t, want, normalized(Raw{Gender: typed}).Gender, typed)
		}
	}
}

func TestBirthDates(t *testing.T) {
	for want, spellings := range map[string]string{
		"1980-03-05": "1980-03-05,05.03.1980,5.3.1980 r.,05-03-1980,05/03/1980,1980/03/05,19800305,1980-03-05T00:00:00Z,1980-03-05 00:00",
		"":           ",1900-01-01,0000-00-00,0001-01-01,30.12.1899,9999-12-31,1980-02-30,05.03.80,infinity",
	} {
		for typed := range strings.SplitSeq(spellings, ",") {
			assert.Equal(t, want, normalized(Raw{BirthDate: typed}).Birth.String(), typed)
		}
	}
}

func TestContacts(t *testing.T) {
	for _, c := range []struct {
		field     func(string) string
		want      string
		spellings string
	}{
		{phone, "+48601234987", "601234987|601 234 987|+48 601-234-987|(+48) 601234987|0048601234987|48601234987|tel. 601234987"},
		{phone, "+48501347997", "0501347997|0 501 347 997|0-501-347-997|+48 (0) 501 347 997|+480501347997|0048 0501347997|048501347997|+0048501347997|+48 48 501347997"},
		{phone, "+48501347997", "501.347.997|501347997.0|501347997, 602118943|501 347 997 / 602 118 943|501347997 lub 602118943|+48501347997 +48602118943|501347997 ext. 12"},
		{phone, "+48226543210", "022 654 32 10|(0-22) 654-32-10|022/654 32 10|48226543210"},
		{phone, "+442079460958", "+44 (0) 20 7946 0958|0044 20 7946 0958|442079460958"},
		{phone, "+390236618300", "+39 02 3661 8300"}, // in Italy the 0 is part of the number
		{phone, "", "0123456789|0999999999|0000000000"},
		{phone, "+48226543210", "22 654 32 10|(22) 654-32-10"},
		{phone, "+442079460958", "+44 20 7946 0958"},
		{phone, "", "000000000|0|999 999 999|123456789|+48111111111|500000000|brak|4,86012E+10"},
		{email, "jan@example.com", "Jan@Example.com|jan @example.com|<jan@example.com>|jan@example,com"},
		{email, "", "brak@brak.pl|brak|-|test@example.com|jan@|@example.com"},
		{postalCode, "00-950", "00-950|00950|00 950"},
		{postalCode, "SW1A1AA", "sw1a 1aa"},
		{postalCode, "", "00-000|brak|-"},
		{loyaltyID, "LDE123", "LDE123|lde-123|LDE 123"},
		{loyaltyID, "", "0|000|LDE0000|brak|-|-1|n/a|NULL|nie|1,23E+11"},
		{loyaltyID, "", "999999999|999|LDE99999999|1111-1111|123456789|LDE12345678|0123456789|987654321|12121212|AB000000|LDEXXXX|aaaaaa|test|brak karty|nie ma"},
		{loyaltyID, "LDE00001111", "LDE00001111"},
		{loyaltyID, "99999998", "99999998"},
	} {
		for typed := range strings.SplitSeq(c.spellings, "|") {
			assert.Equal(t, c.want, c.field(typed), typed)
		}
	}
}

func TestPlainPolishNumbersAgreeWithTheLibrary(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		typed := rapid.StringMatching(`(\+48|0048|48|0|\+4)? ?[0-9]{3}[ -]?[0-9]{3}[ -]?[0-9]{2,4}`).Draw(t, "typed")
		require.Equal(t, anyPhone(typed), phone(typed))
	})
}

func TestStreets(t *testing.T) {
	for want, spellings := range map[string]string{
		"prusa 24/51":  "ul. Bolesława Prusa 24/51|UL. B. PRUSA 24 M. 51|ulica Prusa 24 lok. 51|Prusa 24m51|al.Prusa 24 / 51",
		"maja 3a":      "3 Maja 3A|ul. 3-go Maja 3 a",
		"high 12":      "12 High Street|12 high st.",
		"mickiewicza ": "Mickiewicza",
	} {
		for typed := range strings.SplitSeq(spellings, "|") {
			keys := normalized(Raw{Street: typed}).Keys
			assert.Equal(t, want, keys.Street+" "+keys.House, typed)
		}
	}
	assert.Equal(t, "ul. Długa 5", normalized(Raw{Street: "ULICA DŁUGA 5"}).Street)
	assert.Equal(t, "al. Jana Pawła II 7", normalized(Raw{Street: "Aleja Jana Pawła II 7"}).Street)
}

func TestCompleteness(t *testing.T) {
	for missing := range 5 {
		fields := []string{"Jan", "Kowalski", "M", "1980-03-05", "jan@example.com"}
		fields[missing] = " "
		_, complete := Normalize(Raw{FirstName: fields[0], LastName: fields[1], Gender: fields[2], BirthDate: fields[3], Email: fields[4]})
		assert.Equal(t, missing == 4, complete, fields)
	}
}

func TestAnyTextSurvivesStorage(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.StringMatching(`[a-cłK0-2 .@\x00\x1f-]{0,12}`),
		rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
	rapid.Check(t, func(t *rapid.T) {
		var raw Raw
		for i, field := range []*string{
			&raw.FirstName, &raw.LastName, &raw.Gender, &raw.BirthDate, &raw.Email, &raw.Phone, &raw.Street, &raw.PostalCode, &raw.City, &raw.LDE,
		} {
			*field = text.Draw(t, fmt.Sprint("field ", i))
		}
		p := normalized(raw)
		encoded := p.Encode()
		require.True(t, utf8.ValidString(encoded) && !strings.Contains(encoded, "\x00"))
		decoded, err := Decode(encoded)
		require.NoError(t, err)
		require.Equal(t, p, decoded)
	})
}

// Stores hold this form, so it must go on decoding.
func TestDecodeFormatOne(t *testing.T) {
	stored := "1|19800305|Jan Adam|Kowalski|M|jan@example.com|+48601234987|ul. Długa 5|00-950|Łódź|LDE1|jan|adam|kowalski|dluga|5|lodz"
	p, err := Decode(strings.ReplaceAll(stored, "|", "\x1f"))
	require.NoError(t, err)
	assert.Equal(t, normalized(Raw{"Jan Adam", "Kowalski", "M", "1980-03-05", "jan@example.com", "601234987", "ul. Długa 5", "00-950", "Łódź", "LDE1"}), p)

	_, err = Decode("2\x1fJan")
	require.ErrorContains(t, err, "newer tailrace")
}

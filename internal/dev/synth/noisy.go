package synth

import (
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// NoisyRecords yields orders of one English person each, with only a name,
// birth date, gender and place. In most rows one or more of those are wrong.
func NoisyRecords(o Options) iter.Seq[Order] {
	return o.generate(func(t typist) func(time.Time) []Person {
		var people int64
		return func(time.Time) []Person {
			truth := people + 1
			if people > 0 && t.chance(0.7) {
				truth = 1 + t.Int64N(people)
			} else {
				people++
			}
			return []Person{{Role: "orderer", Raw: t.withMistakes(newRandom(o.Seed, truth).englishPerson()), Truth: truth}}
		}
	})
}

var (
	englishMen = strings.Fields(`John William Thomas George James Charles Henry Robert Edward Richard Joseph Frederick Arthur
		David Samuel Alfred Walter Francis Peter Albert Alexander Michael Daniel Benjamin Hugh Andrew Ernest Herbert Stephen
		Philip Edmund Matthew Isaac Ralph Percy Sidney Cecil Lionel Oswald Basil Clement Rupert Horace Jasper Ambrose Lachlan`)
	englishWomen = strings.Fields(`Mary Elizabeth Sarah Margaret Ann Jane Alice Catherine Emma Ellen Emily Florence Charlotte
		Edith Harriet Frances Louisa Martha Susan Dorothy Ethel Agnes Caroline Rebecca Lucy Grace Clara Beatrice Mabel Maud
		Winifred Phoebe Hilda Olive Muriel Gwendolen Imogen Rosalind`)
	englishNicknames = nicknames(`John:Jack,Johnny William:Bill,Will Thomas:Tom James:Jim Charles:Charlie Henry:Harry
		Robert:Bob,Rob Edward:Ted,Ed Richard:Dick Joseph:Joe Frederick:Fred Samuel:Sam Mary:Molly Elizabeth:Betty,Liz
		Margaret:Peggy,Maggie Catherine:Kate Winifred:Winnie Sidney:Sid Herbert:Bertie`)
	englishSurnames = strings.Fields(`Smith Jones Taylor Brown Williams Wilson Johnson Davies Robinson Wright Thompson Evans
		Walker White Roberts Green Hall Wood Jackson Clarke O'Brien McDonald Hughes Edwards Turner Hill Moore Cooper Ward King`)
	englishStems = strings.Fields(`Ash Black Brad Brook Carl Chad Cran Dal East Fair Farn Gold Hal Har Hart Hol Kings Lang Mar
		Mid Mor New Nor Oak Pem Rad Red Rother Sand Shel Stan Sut Thorn Wake Wal West Whit Win Wool Yar`)
	englishLinks   = []string{"", "", "", "ing", "er", "en", "le", "s"}
	englishEndings = strings.Fields("ton ley ford field wood well worth by ham bury wick man combe ridge stead more dale shaw croft hurst")
)

func englishWord(number int) string {
	stems, endings := len(englishStems), len(englishEndings)
	return englishStems[number%stems] + englishLinks[number/stems/endings%len(englishLinks)] + englishEndings[number/stems%endings]
}

func (d random) englishPerson() person.Raw {
	r := person.Raw{Gender: "male", FirstName: englishMen[d.skewed(len(englishMen))]}
	if d.chance(0.4) {
		r.Gender, r.FirstName = "female", englishWomen[d.skewed(len(englishWomen))]
	}
	r.LastName = englishWord(d.IntN(6400))
	if d.chance(0.2) {
		r.LastName = englishSurnames[d.skewed(len(englishSurnames))]
	}
	r.BirthDate = d.day(d.between(1920, 2005)).Format(time.DateOnly)
	town := d.skewed(1500)
	r.City = englishWord(town * 7)
	r.PostalCode = fmt.Sprintf("%c%c%d %d%c", 'A'+town%23, 'A'+town/23%23, 1+town/529, d.IntN(10), 'A'+d.IntN(4))
	return r
}

func (t typist) withMistakes(r person.Raw) person.Raw {
	other := t.englishPerson()
	if forms := englishNicknames[r.FirstName]; forms != nil && t.errs(0.12) {
		r.FirstName = pick(t.random, forms...)
	}
	r.FirstName, r.LastName = t.mistype(r.FirstName, other.FirstName), t.mistype(r.LastName, other.LastName)
	r.City, r.PostalCode = t.mistype(r.City, other.City), t.mistype(r.PostalCode, other.PostalCode)
	if t.errs(0.03) {
		r.FirstName, r.LastName = r.LastName, r.FirstName
	}
	if t.errs(0.03) {
		r.Gender = other.Gender
	}
	if t.errs(0.12) {
		r.PostalCode = ""
	}
	if t.errs(0.1) {
		r.City = ""
	}
	born, _ := time.Parse(time.DateOnly, r.BirthDate) // englishPerson wrote it
	switch {
	case t.errs(0.03):
		r.BirthDate = other.BirthDate
	case t.errs(0.05):
		r.BirthDate = born.Format("2006") + "-01-01"
	case t.errs(0.12):
		r.BirthDate = t.wrongDigit(born).Format(time.DateOnly)
	case t.errs(0.02):
		r.BirthDate = t.wrongDigit(t.wrongDigit(born)).Format(time.DateOnly)
	}
	return r
}

// mistype mistypes a value once or twice, or puts somebody else's in its place.
func (t typist) mistype(text, other string) string {
	switch {
	case t.errs(0.028):
		return other
	case t.errs(0.12):
		return t.typo(text)
	case t.errs(0.03):
		return t.typo(t.typo(text))
	}
	return text
}

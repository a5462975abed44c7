// Package person turns the text that a source holds about a traveller into values fit to show and keys
// fit to compare. It knows Polish names, addresses and phone numbers, and leaves foreign ones intact.
//
// To treat two spellings of a name as one, list a diminutive in given-female.txt or given-male.txt, or
// add letters that sound alike to sound.go. How much a similar name counts is decided in package match.
package person

import (
	"fmt"
	"strconv"
	"strings"
)

// Raw is a person as the source spells them. A missing value is the empty string.
type Raw struct {
	FirstName, LastName, Gender, BirthDate string
	Email, Phone                           string // several are joined by JoinContacts
	Street, PostalCode, City               string
	LDE                                    string // the loyalty programme's id
}

// Person is a normalised person. Two of them hold identical data when they are ==.
// A missing value, or a placeholder for one, is the zero value.
type Person struct {
	FirstName, LastName      string // for display: "Katarzyna", "Nowak-Wiśniewska"
	Gender                   Gender
	Birth                    Date
	Email                    string // lower case
	Phone                    string // E.164
	Street, PostalCode, City string // for display
	LDE                      string
	Keys                     Keys

	// moreEmails and morePhones hold those after the first, with spaces between them. A list would keep == from working.
	moreEmails, morePhones string
}

// MoreEmails lists the e-mails other than Email, from a source that has several columns for them.
func (p *Person) MoreEmails() []string { return strings.Fields(p.moreEmails) }

// MorePhones lists the phones other than Phone.
func (p *Person) MorePhones() []string { return strings.Fields(p.morePhones) }

// HasMoreContacts reports whether MoreEmails or MorePhones lists any.
func (p *Person) HasMoreContacts() bool { return p.moreEmails != "" || p.morePhones != "" }

// Keys are the forms in which text is compared: lower case, without diacritics or punctuation.
type Keys struct {
	First  string // the first given name, formal if its diminutive has only one source
	Middle string // further given names
	Last   string // the surname's words, separated by spaces, in their masculine form
	Street string // the last word of the street's name
	House  string // the house number, then "/" and the flat if there is one
	City   string
}

// Gender is Female, Male, or empty when unknown.
type Gender string

// The genders, as they are stored and shown.
const (
	Female Gender = "F"
	Male   Gender = "M"
)

// Normalize cleans every field. A person is complete, and so can be identified, when first name,
// last name, gender and birth date are all present. Text past 200 bytes in a field is ignored.
func Normalize(raw Raw) (p Person, complete bool) {
	p.Gender = ParseGender(raw.Gender)
	p.Birth = birthDate(tidy(raw.BirthDate))
	p.setNames(tidy(raw.FirstName), tidy(raw.LastName))
	p.Email, p.moreEmails = contacts(raw.Email, email)
	p.Phone, p.morePhones = contacts(raw.Phone, phone)
	p.Street, p.Keys.Street, p.Keys.House = street(tidy(raw.Street))
	p.PostalCode = postalCode(tidy(raw.PostalCode))
	p.City, p.Keys.City = city(tidy(raw.City))
	p.LDE = loyaltyID(tidy(raw.LDE))
	return p, p.Keys.First != "" && p.Keys.Last != "" && p.Gender != "" && p.Birth != 0
}

// ParseGender reads a gender written in Polish or English.
func ParseGender(text string) Gender {
	switch words(tidy(text)) {
	case "k", "f", "w", "kobieta", "female", "woman", "pani", "mrs", "ms", "miss", "zenska", "dziewczynka":
		return Female
	case "m", "mezczyzna", "male", "man", "pan", "mr", "meska", "chlopiec":
		return Male
	}
	return ""
}

const (
	encodingVersion = "1"
	separator       = "\x1f" // tidy removes control characters, so no value holds it
)

// texts lists the text fields in their stored order, which must never change within a version.
func (p *Person) texts() [15]*string {
	return [...]*string{
		&p.FirstName, &p.LastName, (*string)(&p.Gender), &p.Email, &p.Phone, &p.Street, &p.PostalCode, &p.City, &p.LDE,
		&p.Keys.First, &p.Keys.Middle, &p.Keys.Last, &p.Keys.Street, &p.Keys.House, &p.Keys.City,
	}
}

// Encode gives the form to store: valid UTF-8 without NUL, so it fits a text column.
// Two persons have the same encoding exactly when they hold identical data.
func (p Person) Encode() string { return string(p.AppendEncoded(make([]byte, 0, 256))) }

// AppendEncoded appends what Encode gives.
func (p *Person) AppendEncoded(out []byte) []byte {
	out = append(out, encodingVersion+separator...)
	out = strconv.AppendInt(out, int64(p.Birth), 10)
	for _, text := range p.texts() {
		out = append(append(out, separator...), *text...)
	}
	if p.HasMoreContacts() { // without any, the encoding is that of the first release
		out = append(out, separator+p.moreEmails+separator+p.morePhones...)
	}
	return out
}

// Decode reverses Encode without normalising again.
func Decode(encoded string) (Person, error) {
	var p Person
	texts := p.texts()
	version, rest, _ := strings.Cut(encoded, separator)
	if count := strings.Count(rest, separator); version != encodingVersion || count != len(texts) && count != len(texts)+2 {
		return Person{}, fmt.Errorf("stored person is not in format %s: it is damaged, or a newer tailrace wrote it", encodingVersion)
	}
	digits, rest, _ := strings.Cut(rest, separator)
	birth, err := strconv.ParseInt(digits, 10, 32)
	if err != nil {
		return Person{}, fmt.Errorf("stored person in format %s has a damaged birth date", encodingVersion)
	}
	p.Birth = Date(birth)
	for _, text := range texts {
		*text, rest, _ = strings.Cut(rest, separator)
	}
	p.moreEmails, p.morePhones, _ = strings.Cut(rest, separator)
	return p, nil
}

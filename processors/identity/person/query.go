package person

// This file lets a search read its query in the way that Normalize reads a person.

// Tidy gives the first 200 bytes of a text with single spaces, without invisible
// characters, and with ordinary letters and digits in place of full-width ones.
func Tidy(text string) string { return tidy(text) }

// IsTitleOrParticle reports whether a word is one that matching ignores in a name, such as "pani" or "van".
func IsTitleOrParticle(word string) bool { return titles[word] || particles[word] }

// OtherGender gives the form of a folded surname that the other gender
// has: kowalska for kowalski, and the reverse. Most surnames have only one form.
func OtherGender(key string) string {
	if key != "" {
		if feminine := key[:len(key)-1] + "a"; feminine != key && Masculine(feminine) == key {
			return feminine
		}
	}
	return Masculine(key)
}

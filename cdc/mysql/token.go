package mysql

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// token is a word, a quoted name or string without its quotes, or one other character.
type token struct {
	text   string
	quoted bool
}

func (t token) is(keyword string) bool { return !t.quoted && strings.EqualFold(t.text, keyword) }

// Bits of sql_mode.
const (
	modeANSIQuotes         = 1 << 2
	modeNoBackslashEscapes = 1 << 20
	modeStrict             = 1<<21 | 1<<22
)

// syntax is what decides how the server read a statement.
type syntax struct {
	// mode is the session's sql_mode.
	mode    uint64
	mariaDB bool
	// version is the server's, as comments write it: 80402 for 8.4.2.
	version int
}

// maxTokens keeps tokenize from working through the values of a huge INSERT. A statement names its tables long before.
const maxTokens = 1 << 18

// tokenize splits SQL into tokens. It drops comments, except those that the server ran, like /*!50100 this */.
func (s syntax) tokenize(sql string) []token {
	var tokens []token
	for sql != "" && len(tokens) < maxTokens {
		switch first := sql[0]; {
		case first <= ' ':
			sql = sql[1:]
		case strings.HasPrefix(sql, "*/"):
			sql = sql[2:]
		case strings.HasPrefix(sql, "/*"):
			sql = s.skipComment(sql[2:])
		case first == '#', strings.HasPrefix(sql, "--") && (len(sql) == 2 || sql[2] <= ' '):
			_, sql, _ = strings.Cut(sql, "\n")
		case first == '`', first == '"', first == '\'':
			isString := first == '\'' || first == '"' && s.mode&modeANSIQuotes == 0
			end := closingQuote(sql, isString && s.mode&modeNoBackslashEscapes == 0)
			quote := sql[:1]
			tokens = append(tokens, token{strings.ReplaceAll(sql[1:end], quote+quote, quote), true})
			sql = sql[min(end+1, len(sql)):]
		default:
			end := max(len(sql)-len(strings.TrimLeftFunc(sql, inWord)), 1)
			tokens, sql = append(tokens, token{text: sql[:end]}), sql[end:]
		}
	}
	return tokens
}

// skipComment takes what follows "/*". It returns what follows the comment or, if the server ran the comment, its content onwards.
//
// Both servers run /*! and only MariaDB runs /*M!, each unless it names a later version.
// MariaDB also skips /*! with the versions of MySQL from 5.7 on.
func (s syntax) skipComment(sql string) string {
	content, forBoth := strings.CutPrefix(sql, "!")
	content, forMariaDB := strings.CutPrefix(content, "M!")
	version := 0
	if digits := min(len(content)-len(strings.TrimLeft(content, "0123456789")), 6); digits >= 5 {
		version, _ = strconv.Atoi(content[:digits])
		content = content[digits:]
	}
	onlyForMySQL := forBoth && version >= 50700 && version <= 99999
	if version <= s.version && (s.mariaDB && (forBoth || forMariaDB) && !onlyForMySQL || !s.mariaDB && forBoth) {
		return content
	}
	_, sql, _ = strings.Cut(sql, "*/")
	return sql
}

func inWord(r rune) bool {
	return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '_' || r == '$' || r >= utf8.RuneSelf
}

// closingQuote finds the end of the quoted text with which sql starts.
func closingQuote(sql string, backslashEscapes bool) int {
	quote := sql[0]
	for i := 1; i < len(sql); i++ {
		switch {
		case sql[i] == '\\' && backslashEscapes, sql[i] == quote && i+1 < len(sql) && sql[i+1] == quote:
			i++
		case sql[i] == quote:
			return i
		}
	}
	return len(sql)
}

// tokenReader reads tokens from the front.
type tokenReader struct{ tokens []token }

func (r *tokenReader) next() (t token) {
	if len(r.tokens) > 0 {
		t, r.tokens = r.tokens[0], r.tokens[1:]
	}
	return t
}

// accept consumes the keywords if they come next.
func (r *tokenReader) accept(keywords ...string) bool {
	if len(r.tokens) < len(keywords) || !slices.EqualFunc(r.tokens[:len(keywords)], keywords, token.is) {
		return false
	}
	r.tokens = r.tokens[len(keywords):]
	return true
}

// skip consumes optional keywords, in the order given. With "LOW_PRIORITY" and "IGNORE", it consumes either, both or neither.
func (r *tokenReader) skip(keywords ...string) {
	for _, keyword := range keywords {
		r.accept(keyword)
	}
}

// skipPast consumes everything up to and including the keyword, and reports whether it was there.
func (r *tokenReader) skipPast(keyword string) bool {
	for len(r.tokens) > 0 {
		if r.next().is(keyword) {
			return true
		}
	}
	return false
}

// contains reports whether the keywords come in a row anywhere in the rest. It consumes nothing.
func (r tokenReader) contains(keywords ...string) bool {
	for ; len(r.tokens) > 0; r.next() {
		if r.accept(keywords...) {
			return true
		}
	}
	return false
}

// takeUntil consumes the tokens before the first of the keywords that is outside parentheses.
func (r *tokenReader) takeUntil(keywords ...string) (taken []token) {
	depth, end := 0, 0
	for ; end < len(r.tokens) && (depth > 0 || !slices.ContainsFunc(keywords, r.tokens[end].is)); end++ {
		if r.tokens[end].is("(") {
			depth++
		} else if r.tokens[end].is(")") {
			depth--
		}
	}
	taken, r.tokens = r.tokens[:end], r.tokens[end:]
	return taken
}

// list consumes the rest, and splits it at the commas outside parentheses.
func (r *tokenReader) list() (items []*tokenReader) {
	for len(r.tokens) > 0 {
		items = append(items, &tokenReader{r.takeUntil(",")})
		r.next()
	}
	return items
}

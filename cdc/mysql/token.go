package mysql

import (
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

// maxTokens spares the values of a huge INSERT. Tables are named long before.
const maxTokens = 1 << 18

// tokenize splits SQL and drops its comments, except those that the server runs, like /*!50100 this */.
func tokenize(sql string, mode uint64) []token {
	var tokens []token
	for sql != "" && len(tokens) < maxTokens {
		switch first := sql[0]; {
		case first <= ' ':
			sql = sql[1:]
		case strings.HasPrefix(sql, "/*!"), strings.HasPrefix(sql, "/*M!"):
			_, sql, _ = strings.Cut(sql, "!")
			sql = strings.TrimLeft(sql, "0123456789")
		case strings.HasPrefix(sql, "*/"):
			sql = sql[2:]
		case strings.HasPrefix(sql, "/*"):
			_, sql, _ = strings.Cut(sql[2:], "*/")
		case first == '#', strings.HasPrefix(sql, "--") && (len(sql) == 2 || sql[2] <= ' '):
			_, sql, _ = strings.Cut(sql, "\n")
		case first == '`', first == '"', first == '\'':
			isString := first == '\'' || first == '"' && mode&modeANSIQuotes == 0
			end := closingQuote(sql, isString && mode&modeNoBackslashEscapes == 0)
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

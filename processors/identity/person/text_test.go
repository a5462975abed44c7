package person

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestShortcutsForLatinTextChangeNothing(t *testing.T) {
	texts := rapid.OneOf(rapid.StringMatching(`[\x00-\x{17f}]{0,80}`), rapid.StringMatching(`[ '.aZ0łóŚŻńĘąźćß-]{0,12}`), rapid.String())
	rapid.Check(t, func(rt *rapid.T) {
		for _, text := range rapid.SliceOfN(texts, 10, 10).Draw(rt, "texts") {
			require.Equal(rt, anyWords(text), words(text))
			if isOrdinary(text) {
				require.Equal(rt, text, simplifyCharacters(text))
			}
		}
	})
}

func TestDigitsOfOtherScriptsMakeNoPolishPostalCode(t *testing.T) {
	require.Equal(t, "0𐒠", postalCode("0𐒠")) // five bytes, but two digits
}

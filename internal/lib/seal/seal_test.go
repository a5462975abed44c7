package seal_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tailrace/tailrace/internal/lib/seal"
)

func TestOnlyTheSameSecretOpens(t *testing.T) {
	sealed := seal.Seal([]byte("Anna 1991-07-12"), []byte("called twice"))
	assert.NotContains(t, string(sealed), "called")
	value, ok := seal.Open([]byte("Anna 1991-07-12"), sealed)
	assert.True(t, ok)
	assert.Equal(t, "called twice", string(value))
	_, ok = seal.Open([]byte("Anna 1991-07-13"), sealed)
	assert.False(t, ok)
	_, ok = seal.Open([]byte("Anna 1991-07-12"), nil)
	assert.False(t, ok)
}

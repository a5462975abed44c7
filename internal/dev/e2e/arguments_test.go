package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestAMissingArgumentIsNamed(t *testing.T) {
	t.Parallel()
	app := testkit.NewApp(t, "")
	for command, want := range map[string]string{
		"snapshot":         "snapshot needs SOURCE, but was given 0 arguments",
		"tail shop orders": "tail needs SOURCE, but was given 2 arguments",
		"customer merge 7": "customer merge needs ID ID..., but was given 1 argument",
	} {
		assert.Contains(t, app.Try(strings.Fields(command)...).Stderr, want)
	}
}

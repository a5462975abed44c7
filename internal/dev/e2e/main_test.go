// Package e2e tests tailrace through the built binary, against real servers.
package e2e

import (
	"testing"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestMain(m *testing.M) { testkit.Main(m) }

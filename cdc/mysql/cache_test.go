package mysql

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestCheckDescribesOnlyAFewTablesUnlessTheLogShowsAChange(t *testing.T) {
	t.Parallel()
	const tables = 2 * expiredPerCall
	db := testkit.MySQL(t)
	forAll := func(format string) (statements string) {
		for i := range tables {
			statements += fmt.Sprintf(format, i)
		}
		return statements
	}
	db.Exec(forAll("CREATE TABLE t%d (id int PRIMARY KEY) ENGINE=MEMORY;"))
	p := newPipe(t, db.URL, "*")
	warnedOf := func(engine string) (count int) {
		findings, err := p.Check(t.Context())
		require.NoError(t, err)
		for _, finding := range findings {
			count += strings.Count(finding.Problem, "uses engine "+engine)
		}
		return count
	}
	require.Equal(t, tables, warnedOf("MEMORY"))

	db.Exec(forAll("ALTER TABLE t%d ENGINE=MyISAM;")) // no reader sees this
	require.Equal(t, expiredPerCall, warnedOf("MyISAM"))
	require.Equal(t, tables, warnedOf("MyISAM"))

	db.Exec(forAll("ALTER TABLE t%d ENGINE=MEMORY;")) // nor this, but a first start compares every table
	p.start().sync()
	require.Equal(t, tables, warnedOf("MEMORY"))

	db.Exec(forAll("ALTER TABLE t%d ENGINE=MyISAM;"))
	testkit.Eventually(t, "a reader has seen that", func() bool { // capture may open another reader meanwhile
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		return p.opened.Load().Barrier(ctx) == nil
	})
	require.Equal(t, tables, warnedOf("MyISAM"))
}

package e2e

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

func TestABackupTableKeepsTheExclusionOfItsOriginal(t *testing.T) {
	onBothEngines(t, func(t *testing.T, engine devdb.Engine) {
		s, warehouse := newPatternSite(t, engine), testkit.Postgres(t)
		backUp := func(name string) {
			s.Exec(fmt.Sprintf("CREATE TABLE %s (id int PRIMARY KEY, holder text, number text); INSERT INTO %[1]s SELECT * FROM cards", name))
		}
		s.Exec("CREATE TABLE cards (id int PRIMARY KEY, holder text, number text); INSERT INTO cards VALUES (1, 'Anna', '4111-1111')")
		backUp("bak")
		s.app = testkit.NewApp(t, patternConfig(s.URL, `tables: ["*", {name: cards, exclude: [number]}]`)+
			fmt.Sprintf("\nsinks: {warehouse: {postgres: %q, schema: shop}}", warehouse.URL)).Start()
		s.app.Wait()
		backUp("cards_backup")
		s.requireRows("bak:1 cards:1 cards_backup:1")
		s.fixes("cards_backup looks like a copy of")

		s.Exec("ALTER TABLE cards ADD expiry date; INSERT INTO bak VALUES (2, 'Ewa', '4111-2222')") // bak no longer looks like cards
		s.app.Stop()
		s.app.Start()
		s.requireRows("bak:1 bak:2 cards:1 cards_backup:1")
		assert.NotContains(t, s.app.Run("tail", "db", "--no-follow"), "4111-")
		assert.Equal(t, [][]string{{"1", "Anna"}}, warehouse.Rows("TABLE shop.cards_backup"))
		s.app.Run("verify", "warehouse")
	})
}

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// Joining the event's fragments takes longer than the second after which a consumer counts as idle.
func TestScannerGetsPastAVeryLargeEvent(t *testing.T) {
	t.Parallel()
	a := newAgency(t)
	a.rainbow.Exec("ALTER TABLE order_persons ADD passport_scan text")
	a.book(1, "Sprzedana", janKowalski)
	a.Start().Wait()

	a.rainbow.Exec("UPDATE order_persons SET passport_scan = repeat('x', 100000000)")
	a.book(2, "Sprzedana", annaNowak)
	a.expectTravellers("Jan Kowalski 1", "Anna Nowak 2")
}

func TestAlertsNeedNoCrawlSection(t *testing.T) {
	t.Parallel()
	db := testkit.Postgres(t, watchedTable)
	webhook, slack := crawlSlack(t)
	app := testkit.NewApp(t, watchedConfig(db.URL, "")+"\nalerts: {slack_webhook: '"+webhook+"'}").Start()
	app.Wait()
	app.Stop()
	dropSlots(t, db)

	app.Start()
	testkit.Eventually(t, "Slack hears of the gap", func() bool { return strings.Contains(slack(), "tailrace snapshot shop") })
}

func TestStatusSaysThatHistoryCannotBeDiscarded(t *testing.T) {
	t.Parallel()
	db, url := testkit.Postgres(t, watchedTable), testkit.InProcessNATS(t)
	app := testkit.NewApp(t, watchedConfig(db.URL, "url: '"+url+"', history: 1s, sync_interval: 1ms")).Start()
	app.Wait()
	js := testkit.JetStream(t, url)
	stream, err := js.Stream(t.Context(), "CDC_shop")
	require.NoError(t, err)
	settings := stream.CachedInfo().Config
	settings.DenyPurge = true
	_, err = js.UpdateStream(t.Context(), settings)
	require.NoError(t, err)

	testkit.Eventually(t, "status warns", func() bool {
		db.Exec("SELECT pg_current_xact_id()") // moves the log on, so that there are checkpoints to discard
		return strings.Contains(app.Try("status").Stdout, "cannot be discarded")
	})
	assert.Contains(t, app.Log(), "deny_purge")
}

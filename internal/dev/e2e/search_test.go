package e2e

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

func TestSearchingForCustomers(t *testing.T) {
	t.Parallel()
	a := newReviewingAgency(t)
	a.rainbow.Exec(`
		INSERT INTO orders (id, status, amount, ordered_at) SELECT n, 'Sprzedana', 4999.00, now() FROM generate_series(1001, 1060) n;
		INSERT INTO order_persons (id, order_id, role, first_name, last_name, gender, birth_date, email)
		SELECT id, id, 'orderer', 'Anna', CASE WHEN id <= 1053 THEN 'Lis' ELSE 'Lisowska' END, 'K', date '1950-02-03' + 397 * (id::integer - 1000), id || '@wp.example' FROM orders`)
	a.book(701, "Sprzedana", janekKowalski)
	a.book(702, "Anulowane", mariaZielinska)
	a.Start().Wait()

	t.Log("the command line")
	first := a.Try("customer", "search", "Lis", "--json")
	require.Equal(t, "50", gjson.Get(first.Stdout, "#").Raw)
	require.Contains(t, first.Stderr, "--offset 50")
	rest := a.Try("customer", "search", "Lis", "--json", "--offset", "50")
	require.Equal(t, `["Lis","Lis","Lis","Lisowska"]`, gjson.Get(rest.Stdout, "[0.last_name,1.last_name,2.last_name,3.last_name]").Raw)
	require.NotContains(t, rest.Stderr, "--offset")
	require.Contains(t, a.Run("customer", "search", "(+48)", "600", "312", "088"), "phone +48600312088")
	require.Contains(t, a.Run("customer", "search", "#702"), "order 702 is not sold: Anulowane")
	require.JSONEq(t, "[]", a.Run("customer", "search", "Zielińska", "--json"))
	require.True(t, gjson.Get(a.Run("customer", "search", "Zielińska", "--json", "--unsold"), "0.no_sold_order").Bool())

	t.Log("the dashboard")
	b := openBrowser(t)
	b.do(chromedp.Navigate(strings.TrimSpace(a.Run("dashboard"))))
	b.click(`nav a[href="#/customers"]`)
	typed := ""
	search := func(query string) {
		b.fill(".search input", kb.End+strings.Repeat(kb.Backspace, len(typed))+query)
		typed = query
	}
	search("Lis")
	b.see(".matched", "surname Lis")
	b.expect(".pager span", "Results 1 to 50, and there are more")
	b.click(".pager .next")
	b.expect(".pager span", "Results 51 to 60")
	b.see(".matched", "surname Lisowska (starts alike)")
	b.click("tbody a")
	b.see("h1", "Anna Lis")
	b.click(`nav a[href="#/customers"]`)
	b.expect(".pager span", "Results 51 to 60")
	b.click(".pager .previous")
	b.expect(".pager span", "Results 1 to 50, and there are more")

	search("Kowalski, Janek 5 marca 1980")
	b.expect(".matched div", "birth date 1980-03-05|surname Kowalski|first name Jan")
	search("zielinska")
	b.expect(".matched .tag", "order 702: Anulowane")
	b.see("tbody", "no sold order")
	require.Empty(t, b.texts("tbody a, .pager"))
}

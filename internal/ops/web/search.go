package web

import (
	"net/http"
	"net/url"

	"github.com/tailrace/tailrace/sinks/analytics"
)

// search takes its query from a header, since proxies log addresses and a query is personal data.
func (s *Server) search(r *http.Request) ([]analytics.Customer, error) {
	query, err := url.PathUnescape(r.Header.Get("Search"))
	if err != nil {
		return nil, refusal{http.StatusBadRequest, "the Search header must be percent-encoded"}
	}
	return s.customers.Customers.Search(r.Context(), query, pageSize)
}

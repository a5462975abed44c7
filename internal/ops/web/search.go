package web

import (
	"net/http"
	"net/url"

	"github.com/tailrace/tailrace/processors/identity"
)

// maxSearchOffset bounds the work of one request, which has to find all results before its page too.
const maxSearchOffset = 100_000

// search takes its query from a header, since proxies log addresses and a query is personal data.
func (s *Server) search(r *http.Request) (identity.SearchPage, error) {
	query, err := url.PathUnescape(r.Header.Get("Search"))
	if err != nil {
		return identity.SearchPage{}, refusal{http.StatusBadRequest, "the Search header must be percent-encoded"}
	}
	offset, err := number("offset", r.FormValue("offset"))
	if err != nil {
		return identity.SearchPage{}, err
	}
	if offset > maxSearchOffset {
		return identity.SearchPage{}, refusal{http.StatusBadRequest, "results end after the first 100,000; add a word to the search"}
	}
	return s.customers.Customers.Search(r.Context(), identity.SearchRequest{Query: query, Offset: int(offset), Limit: pageSize})
}

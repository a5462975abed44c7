package web

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/rs/zerolog"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/identity"
)

// routeCustomers adds what the Customers and Review pages ask for.
func (s *Server) routeCustomers(route router) {
	customers, reviews := s.customers.Customers, s.customers.Reviews
	route("GET /api/customers", config.Viewer, fromStore(s.search))
	route("GET /api/customers/{id}", config.Viewer, fromStore(s.customer))
	route("GET /api/customers/{id}/near-misses", config.Viewer, fromStore(byID(customers.NearMisses)))
	route("GET /api/customers/{id}/why/{other}", config.Viewer, fromStore(s.compare))
	route("POST /api/customers/{id}/merge/{other}", config.Reviewer, s.correction(merge))
	route("POST /api/customers/{id}/split", config.Reviewer, s.correction(split))

	route("GET /api/reviews", config.Viewer, fromStore(page(reviews.List)))
	route("GET /api/answers", config.Viewer, fromStore(page(reviews.Answered)))
	route("POST /api/reviews/deal", config.Viewer, fromStore(s.deal))
	route("POST /api/reviews/{id}/open", config.Viewer, fromStore(s.openReview))
	route("POST /api/reviews/{id}/confirm", config.Reviewer, s.correction(verdict(identity.Corrector.Confirm)))
	route("POST /api/reviews/{id}/reject", config.Reviewer, s.correction(verdict(identity.Corrector.Reject)))
	route("POST /api/reviews/{id}/undo", config.Reviewer, s.correction(undo))
}

// fromStore is answer for a request to the customer store. The page gets an outage in plain words, and the log its cause.
func fromStore[T any](find func(*http.Request) (T, error)) http.HandlerFunc {
	return answer(func(r *http.Request) (T, error) {
		value, err := find(r)
		if refused, ok := errors.AsType[identity.Refusal](err); ok {
			return value, refusal{http.StatusConflict, refused.Error()}
		}
		if _, refused := errors.AsType[refusal](err); refused || err == nil || errors.Is(err, identity.ErrNotFound) || errors.Is(err, context.Canceled) {
			return value, err
		}
		zerolog.Ctx(r.Context()).Warn().Err(err).Msg("the dashboard could not use the customer store")
		return value, errors.New("the customer database does not answer. Try again in a moment; if it goes on, tell whoever runs tailrace")
	})
}

// customer gives the persons' rows, which may hold any captured column, only to those who may see raw events.
func (s *Server) customer(r *http.Request) (identity.Customer, error) {
	customer, err := byID(s.customers.Customers.Get)(r)
	if !userOf(r).Role.Includes(config.Operator) {
		for _, appearances := range [][]identity.Appearance{customer.Appearances, customer.Uncounted} {
			for i := range appearances {
				appearances[i].SourceRow = nil
			}
		}
	}
	return customer, err
}

func byID[T any](find func(context.Context, int64) (T, error)) func(*http.Request) (T, error) {
	return func(r *http.Request) (value T, err error) {
		id, err := number("the customer's id", r.PathValue("id"))
		if err != nil {
			return value, err
		}
		return find(r.Context(), id)
	}
}

func page[T any](list func(context.Context, int64, int) ([]T, error)) func(*http.Request) ([]T, error) {
	return func(r *http.Request) ([]T, error) {
		after, err := number("after", r.FormValue("after"))
		if err != nil {
			return nil, err
		}
		return list(r.Context(), after, pageSize)
	}
}

// request is all that a request about reviews or corrections can say: the ids in its path, and a JSON body, which may be left out.
type request struct {
	id, other int64
	// Tab tells one browser tab from another, and After is the review that it showed last.
	Tab   string `json:"tab"`
	After int64  `json:"after,string"`
	// Version is that of what was on the screen.
	Version string `json:"version"`
	// At is the time of the answer that an undo is meant for.
	At      time.Time `json:"at"`
	Note    string    `json:"note"`
	Persons []string  `json:"persons"`
}

func readRequest(r *http.Request) (q request, err error) {
	const maxBody, maxTab = 1 << 20, 64 // a split may name thousands of persons
	if err := json.NewDecoder(io.LimitReader(r.Body, maxBody)).Decode(&q); err != nil && !errors.Is(err, io.EOF) || len(q.Tab) > maxTab {
		return q, refusal{http.StatusBadRequest, "the body must be a JSON object of at most 1 MiB, as the dashboard sends it"}
	}
	if !userOf(r).Role.Includes(config.Reviewer) {
		q.Tab = "" // who cannot answer holds no review
	}
	if q.id, err = number("the id", r.PathValue("id")); err == nil {
		q.other, err = number("the other id", r.PathValue("other"))
	}
	return q, err
}

func (s *Server) compare(r *http.Request) (identity.Comparison, error) {
	q, err := readRequest(r)
	if err != nil {
		return identity.Comparison{}, err
	}
	return s.customers.Customers.Compare(r.Context(), q.id, q.other)
}

func (s *Server) deal(r *http.Request) (int64, error) {
	q, err := readRequest(r)
	if err != nil {
		return 0, err
	}
	return s.customers.Reviews.Deal(r.Context(), q.Tab, q.After)
}

func (s *Server) openReview(r *http.Request) (identity.ReviewState, error) {
	q, err := readRequest(r)
	if err != nil {
		return identity.ReviewState{}, err
	}
	return s.customers.Reviews.Open(r.Context(), q.Tab, q.id)
}

type correctionFunc func(context.Context, identity.Corrector, request) (identity.Answer, error)

// correction is action for a change to customers. It is made in the user's name, and answered with what was recorded.
func (s *Server) correction(do correctionFunc) http.HandlerFunc {
	return fromStore(func(r *http.Request) (identity.Answer, error) {
		q, err := readRequest(r)
		if err != nil {
			return identity.Answer{}, err
		}
		bus, _ := s.monitor.Bus() // without one, the stages find the work by themselves
		done, err := do(r.Context(), s.customers.Corrector(bus, userOf(r).Name, q.Note), q)
		if err == nil {
			s.record(r)
		}
		return done, err
	})
}

func verdict(give func(identity.Corrector, context.Context, int64, string) (identity.Answer, error)) correctionFunc {
	return func(ctx context.Context, c identity.Corrector, q request) (identity.Answer, error) {
		return give(c, ctx, q.id, q.Version)
	}
}

func merge(ctx context.Context, c identity.Corrector, q request) (identity.Answer, error) {
	return c.Merge(ctx, []int64{q.id, q.other}, q.Version)
}

func split(ctx context.Context, c identity.Corrector, q request) (identity.Answer, error) {
	return c.Split(ctx, q.id, q.Persons, q.Version)
}

func undo(ctx context.Context, c identity.Corrector, q request) (identity.Answer, error) {
	return c.Undo(ctx, q.id, q.At)
}

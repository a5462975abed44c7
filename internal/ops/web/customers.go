package web

import (
	"net/http"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/processors/identity"
)

// routeCustomers adds what the Customers and Review pages ask for.
func (s *Server) routeCustomers(route router) {
	route("GET /api/customers", config.Viewer, answer(s.search))
	route("GET /api/customers/{id}", config.Viewer, answer(s.customer))
	route("GET /api/reviews", config.Viewer, answer(s.reviews))
	route("POST /api/reviews/{id}/confirm", config.Reviewer, s.action(s.confirm))
	route("POST /api/reviews/{id}/reject", config.Reviewer, s.action(s.reject))
}

func (s *Server) customer(r *http.Request) (identity.Customer, error) {
	id, err := number("the customer's id", r.PathValue("id"))
	if err != nil {
		return identity.Customer{}, err
	}
	return s.customers.Customers.Get(r.Context(), id)
}

func (s *Server) reviews(r *http.Request) ([]identity.Review, error) {
	after, err := number("after", r.FormValue("after"))
	if err != nil {
		return nil, err
	}
	return s.customers.Reviews.List(r.Context(), after, pageSize)
}

func (s *Server) confirm(r *http.Request) error {
	id, err := number("the review's id", r.PathValue("id"))
	if err != nil {
		return err
	}
	return s.customers.Reviews.Confirm(r.Context(), id)
}

func (s *Server) reject(r *http.Request) error {
	id, err := number("the review's id", r.PathValue("id"))
	if err != nil {
		return err
	}
	bus, _ := s.monitor.Bus() // without one, Stage2 finds the work by itself
	return s.customers.Reviews.Reject(r.Context(), bus, id)
}

package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

const (
	historyOrders = 600
	orderPause    = 1500 * time.Millisecond

	sold      = "Sprzedana"
	pending   = "W trakcie"
	cancelled = "Anulowane"
)

// janKowalski is seeded so that the user can insert janekKowalski, and watch the two being merged.
const (
	janKowalski = `INSERT INTO orders (id, status, destination, ordered_at) VALUES (9000001, 'Sprzedana', 'Kreta', '2024-03-01') ON CONFLICT DO NOTHING;
INSERT INTO order_persons (id, order_id, role, first_name, last_name, gender, birth_date, email, city)
VALUES (9000001, 9000001, 'orderer', 'Jan', 'Kowalski', 'M', '1985-03-12', 'jan.kowalski@example.com', 'Łódź') ON CONFLICT DO NOTHING`

	janekKowalski = `INSERT INTO orders (id, status, ordered_at) VALUES (9000002, 'Sprzedana', now());
INSERT INTO order_persons (id, order_id, role, first_name, last_name, gender, birth_date, email)
VALUES (9000002, 9000002, 'orderer', 'JANEK', 'Kowalski', 'M', '1985-03-12', 'jan.kowalski@example.com');`
)

var destinations = []string{"Kreta", "Madera", "Teneryfa", "Zanzibar", "Sycylia", "Rodos", "Marsa Alam", "Alanya", "Malediwy", "Albania"}

// insertOrder writes an order and its persons in one transaction. It skips ids that the user has taken.
const insertOrder = `
WITH placed AS (
    INSERT INTO orders (id, status, product_code, product_name, destination, departure_date, return_date, amount, currency, ordered_at)
    VALUES ($1, $2, 'DEMO-' || upper(left($3, 3)), $3 || ', 7 dni', $3, $4::timestamptz + '60 days', $4::timestamptz + '67 days', $5, 'PLN', $4)
    ON CONFLICT DO NOTHING RETURNING id
)
INSERT INTO order_persons (id, order_id, role, first_name, last_name, gender, birth_date, email, phone, street, postal_code, city, lde_id)
SELECT p.id, placed.id, role, first_name, last_name, gender, birth_date, email, phone, street, postal_code, city, lde_id
FROM placed, json_populate_recordset(NULL::order_persons, $6) AS p
ON CONFLICT DO NOTHING`

// personRow is a row of order_persons. What is omitted becomes null.
type personRow struct {
	ID         int64  `json:"id"`
	Role       string `json:"role"`
	FirstName  string `json:"first_name,omitempty"`
	LastName   string `json:"last_name,omitempty"`
	Gender     string `json:"gender,omitempty"`
	BirthDate  string `json:"birth_date,omitempty"`
	Email      string `json:"email,omitempty"`
	Phone      string `json:"phone,omitempty"`
	Street     string `json:"street,omitempty"`
	PostalCode string `json:"postal_code,omitempty"`
	City       string `json:"city,omitempty"`
	LDE        string `json:"lde_id,omitempty"`
}

func (a *Applications) place(ctx context.Context, order synth.Order, status string) error {
	rows := make([]personRow, len(order.Persons))
	for i, p := range order.Persons {
		rows[i] = personRow{
			ID: p.ID, Role: p.Role, FirstName: p.FirstName, LastName: p.LastName, Gender: p.Gender, BirthDate: p.BirthDate,
			Email: p.Email, Phone: p.Phone, Street: p.Street, PostalCode: p.PostalCode, City: p.City, LDE: p.LDE,
		}
	}
	persons, err := json.Marshal(rows)
	if err != nil {
		return err
	}
	amount := len(rows)*100*(15+rand.IntN(25)) - 1
	if _, err := a.rainbow.ExecContext(ctx, insertOrder, order.ID, status, pick(destinations), order.OrderedAt, amount, persons); err != nil {
		return fmt.Errorf("place order %d: %w", order.ID, err)
	}
	return nil
}

// ordersToCome continues the one endless series of orders after those that Rainbow has, so that
// the same households keep coming back however often the traffic is restarted.
func (a *Applications) ordersToCome(ctx context.Context) (iter.Seq[synth.Order], error) {
	var last int64
	err := a.rainbow.QueryRowContext(ctx, `SELECT coalesce(max(id), 0) FROM orders WHERE product_code LIKE 'DEMO-%'`).Scan(&last)
	return func(yield func(synth.Order) bool) {
		for order := range synth.Orders(synth.Options{Seed: 1}) {
			if order.ID > last && !yield(order) {
				return
			}
		}
	}, err
}

func (a *Applications) seedOrders(ctx context.Context) error {
	orders, err := a.ordersToCome(ctx)
	if err != nil {
		return err
	}
	for order := range orders {
		if order.ID > historyOrders {
			break
		}
		if err := a.place(ctx, order, sold); err != nil {
			return err
		}
	}
	_, err = a.rainbow.ExecContext(ctx, janKowalski)
	return err
}

// takeOrders sells most orders at once. Some are first left pending, and some later cancelled.
func (a *Applications) takeOrders(ctx context.Context, later *errgroup.Group) error {
	orders, err := a.ordersToCome(ctx)
	if err != nil {
		return err
	}
	lives := [][]string{{sold}, {sold}, {sold}, {sold}, {sold}, {sold}, {pending, sold}, {sold, cancelled}}
	for order := range orders {
		order.OrderedAt = time.Now()
		statuses := pick(lives)
		if err := a.place(ctx, order, statuses[0]); err != nil {
			return err
		}
		if len(statuses) > 1 {
			later.Go(func() error { return a.changeStatus(ctx, order.ID, statuses[1]) })
		}
		if err := clock.Sleep(ctx, jitter(orderPause)); err != nil {
			return err
		}
	}
	return nil
}

func (a *Applications) changeStatus(ctx context.Context, order int64, status string) error {
	if err := clock.Sleep(ctx, jitter(2*orderPause)); err != nil {
		return err
	}
	_, err := a.rainbow.ExecContext(ctx, `UPDATE orders SET status = $2 WHERE id = $1`, order, status)
	return err
}

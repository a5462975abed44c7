package main

import (
	"compress/gzip"
	"encoding/csv"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/tailrace/tailrace/internal/dev/synth"
	"github.com/tailrace/tailrace/processors/identity/match"
)

const peopleHeading = "person_id,order_id,ordered_at,role,first_name,last_name,gender,birth_date,email,phone,street,postal_code,city,lde_id,truth"

// people is a CSV file with peopleHeading, in which the rows of an order are adjacent.
type people struct {
	path  string
	count int
}

// people returns as many persons as the scenario's size, from -people or else generated.
func (r *environment) people() people {
	if *peopleFlag == "" {
		return r.generatedPeople(r.size)
	}
	return r.savePeople(r.size, readCSV(*peopleFlag, peopleHeading))
}

func (r *environment) generatedPeople(count int) people {
	return r.savePeople(count, func(yield func([]string) bool) {
		for order := range synth.Orders(synth.Options{Seed: 1, Persons: count}) {
			for _, p := range order.Persons {
				if !yield([]string{
					fmt.Sprint(p.ID), fmt.Sprint(order.ID), order.OrderedAt.Format(time.RFC3339), p.Role, p.FirstName, p.LastName,
					p.Gender, p.BirthDate, p.Email, p.Phone, p.Street, p.PostalCode, p.City, p.LDE, fmt.Sprint(p.Truth),
				}) {
					return
				}
			}
		}
	})
}

// savePeople ends with the order in which the limit is reached.
func (r *environment) savePeople(limit int, rows iter.Seq[[]string]) people {
	p := people{path: r.file("people.csv")}
	file := must(os.Create(p.path))
	defer file.Close()
	out := csv.NewWriter(file)
	check(out.Write(strings.Split(peopleHeading, ",")))
	order := ""
	for row := range rows {
		if p.count >= limit && row[1] != order {
			break
		}
		check(out.Write(row))
		p.count, order = p.count+1, row[1]
	}
	out.Flush()
	check(out.Error())
	return p
}

// readCSV yields the rows that follow the heading.
func readCSV(path, heading string) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		file := must(os.Open(path))
		defer file.Close()
		var text io.Reader = file
		if strings.HasSuffix(path, ".gz") {
			text = must(gzip.NewReader(file))
		}
		in := csv.NewReader(text)
		if found := must(in.Read()); !slices.Equal(found, strings.Split(heading, ",")) {
			failf("%s has the columns %s; it needs %s", path, strings.Join(found, ","), heading)
		}
		for {
			if row, err := in.Read(); err == io.EOF || !yield(must(row, err)) {
				return
			}
		}
	}
}

// stage copies the people into a table of that name, and returns their orders' ids in ascending order.
func (p people) stage(db *database) (orders []int) {
	db.exec(`CREATE UNLOGGED TABLE people (person_id bigint, order_id bigint, ordered_at timestamptz, role text, first_name text, last_name text,
		gender text, birth_date date, email text, phone text, street text, postal_code text, city text, lde_id text, truth text)`)
	file := must(os.Open(p.path))
	defer file.Close()
	conn := must(pgx.Connect(ctx, db.url))
	defer conn.Close(ctx)
	must(conn.PgConn().CopyFrom(ctx, file, "COPY people FROM STDIN (FORMAT csv, HEADER)"))
	db.exec("CREATE INDEX ON people (order_id)", "VACUUM ANALYZE people")
	return must(pgx.CollectRows(must(conn.Query(ctx, "SELECT DISTINCT order_id FROM people ORDER BY 1")), pgx.RowTo[int]))
}

// sell moves a run of staged orders into the source's tables.
func sell(orders []int) string {
	return fmt.Sprintf(`
		INSERT INTO orders SELECT order_id, 'Sprzedana', 'GR-' || order_id %% 900, 'Kreta, 7 nocy', 'Grecja',
			min(ordered_at)::date + 60, min(ordered_at)::date + 67, 2499 * count(*), 'PLN', min(ordered_at)
		FROM people WHERE order_id BETWEEN %[1]d AND %[2]d GROUP BY order_id ORDER BY order_id;
		INSERT INTO order_persons SELECT person_id, order_id, role, first_name, last_name, gender, birth_date,
			email, phone, street, postal_code, city, lde_id
		FROM people WHERE order_id BETWEEN %[1]d AND %[2]d`, orders[0], orders[len(orders)-1])
}

// score compares each person's customer with the true one. It counts the rows that have a
// name, a gender and a birth date; a row without a customer counts as a customer of its own.
func (p people) score(customers map[string]string) string {
	var accuracy match.Accuracy[string, [2]string]
	for row := range readCSV(p.path, peopleHeading) {
		id, required, birth, truth := row[0], row[4:8], row[7], row[14]
		if birth == "1900-01-01" || slices.ContainsFunc(required, func(field string) bool { return strings.TrimSpace(field) == "" }) {
			continue
		}
		customer := [2]string{customers[id]}
		if customers[id] == "" {
			customer[1] = id
		}
		accuracy.Add(truth, customer)
	}
	return fmt.Sprintf("%d persons; precision %.5f, recall %.5f; %d false and %d missed pairs",
		p.count, accuracy.Precision(), accuracy.Recall(), accuracy.False(), accuracy.Missed())
}

// scoreFile scores the output of a batch run.
func (p people) scoreFile(path string) string {
	customers := map[string]string{}
	for row := range readCSV(path, "person_id,customer_id") {
		customers[row[0]] = row[1]
	}
	return p.score(customers)
}

package e2e

import (
	"context"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// These faults are what Rainbow's administrators, analysts and reviewers do to the customer pipeline.

// soakIdentitySettings sends more merges to review than the defaults do.
const soakIdentitySettings = "thresholds: {merge: 14}"

const soakSaveRainbow = "DROP TABLE IF EXISTS saved_orders, saved_persons;" + saveRainbow

// reloadRainbow empties both tables and loads the same rows, in one transaction or in two.
func (s *soakStrike) reloadRainbow() {
	const empty = "TRUNCATE orders, order_persons;"
	defer s.pause("rainbow")()
	s.exec(s.rainbow, soakSaveRainbow)
	if s.dice.IntN(2) == 0 {
		s.note("in two transactions")
		s.exec(s.rainbow, empty)
		s.last()
	}
	s.exec(s.rainbow, empty+loadSaved)
}

// undoMassUpdate runs an UPDATE that lacks its WHERE, and sets the rows back from a saved copy. Selling goes on meanwhile.
func (s *soakStrike) undoMassUpdate() {
	// Only persons whom the pipeline has seen are updated, as it cannot know a first version for a wrong one.
	// An answer about a person lapses with their name or birth date, so soakPairs are spared. For the rest, see soakSeller.
	var seen string
	s.persist("list the persons whom analytics has shown", func(ctx context.Context) error {
		return s.analytics.SQL.QueryRowContext(ctx, "SELECT ARRAY(SELECT DISTINCT person_id FROM shown WHERE person_id > 0 ORDER BY 1 DESC LIMIT $1)::text", 5*soakOrders).Scan(&seen)
	})
	edited := " WHERE id % 5 <> 0 AND id IN (SELECT id FROM saved_persons) AND id = ANY('" + seen + "')"
	wrong, undo := wrongPersonsUpdate+edited, undoPersonsUpdate+edited
	switch column := s.pick("status", "birth_date", "last_name", "first_name"); column {
	case "status":
		s.note("of the status")
		wrong = "UPDATE orders SET status = 'Anulowane' WHERE id IN (SELECT id FROM saved_orders)"
		undo = "UPDATE orders o SET status = s.status FROM saved_orders s WHERE s.id = o.id"
	case "last_name", "first_name":
		s.note("of", column)
		wrong = "UPDATE order_persons SET " + column + " = 'Bonifacy'" + edited
		undo = "UPDATE order_persons SET " + column + " = (SELECT " + column + " FROM saved_persons s WHERE s.id = order_persons.id)" + edited
	}
	s.exec(s.rainbow, soakSaveRainbow, wrong)
	s.last()
	s.exec(s.rainbow, undo)
}

// watchAnalytics has the server log every customer id that it is given for a person. It also makes the table in which
// the analyst lists the orders that they have marked; an order that leaves analytics leaves that list too.
func (s *soak) watchAnalytics(analytics *testkit.DB) {
	analytics.Exec(`
		CREATE TABLE marked (id bigint PRIMARY KEY REFERENCES orders ON DELETE CASCADE);
		CREATE TABLE shown (customer_id bigint, person_id bigint);
		CREATE FUNCTION log_shown() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO shown VALUES (NEW.customer_id, NEW.id); RETURN NULL; END $$;
		CREATE TRIGGER log_shown AFTER INSERT OR UPDATE ON order_persons FOR EACH ROW EXECUTE FUNCTION log_shown();
		INSERT INTO shown SELECT customer_id, id FROM order_persons`)
}

// fillAnalystsColumn adds the analyst's columns to a table if it lacks them, and to the orders, some of which it marks.
func (s *soakStrike) fillAnalystsColumn() {
	table := s.pick("order_persons", "customers", "customer_aliases")
	s.note("and add to", table)
	s.exec(s.analytics, addAnalystsColumns(table), addAnalystsColumns("orders"), fmt.Sprintf(`
		WITH gold AS (UPDATE orders SET %s WHERE id %% 5 = %d RETURNING id)
		INSERT INTO marked SELECT id FROM gold ON CONFLICT DO NOTHING`, analystsValues, s.dice.IntN(5)))
}

// runLongReport keeps a transaction open that has read all of analytics, while Rainbow gets a column that analytics lacks.
func (s *soakStrike) runLongReport() {
	s.persist("run a report", func(ctx context.Context) error {
		report, err := s.analytics.SQL.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer report.Rollback()
		if _, err := report.ExecContext(ctx, "SELECT count(*) FROM orders, order_persons, customers, customer_aliases WHERE false"); err != nil {
			return err
		}
		column := fmt.Sprint("extra", s.dice.Uint32())
		s.exec(s.rainbow, "ALTER TABLE orders ADD IF NOT EXISTS "+column+" int", "UPDATE orders SET "+column+" = 1 WHERE id % 50 = 0")
		s.last()
		s.exec(s.rainbow, "ALTER TABLE orders DROP IF EXISTS "+column)
		return nil
	})
}

// soakPairs are people whom only the reviewer's corrections touch: matching joins the first pair, and not the second.
var soakPairs = [][2]string{{janKowalski, janekKowalski}, {mariaZielinska, piotrWisniewski}}

// soakPairOrder is the order that has one person of a pair. The seller's orders have positive ids.
func soakPairOrder(pair, side int) int { return -1 - 2*pair - side }

func (s *soak) bookPairs() {
	for pair, persons := range soakPairs {
		for side, person := range persons {
			s.rainbow.Exec(soldOrderSQL(soakPairOrder(pair, side), person).SQL)
		}
	}
}

// correct answers an open review, if there is one, and changes what is said about one of soakPairs.
func (s *soakStrike) correct() {
	verdict, pair := s.pick("confirm", "reject"), s.dice.IntN(len(soakPairs))
	s.note(verdict, fmt.Sprint("and pair ", pair))
	s.persist(verdict+" a review", func(ctx context.Context) error {
		open, err := tryCommand(ctx, s.copies[0], "review", "list", "--limit=1", "--json")
		if id := gjson.Get(open, "0.id"); err == nil && id.Exists() {
			_, err = tryCommand(ctx, s.copies[0], "review", verdict, id.Raw)
		}
		return err
	})
	s.persist("correct a pair", func(ctx context.Context) error { return s.correctPair(ctx, pair) })
}

// correctPair undoes the answer about a pair. If there is none, it splits the pair or merges it.
func (s *soakStrike) correctPair(ctx context.Context, pair int) error {
	author := fmt.Sprint("pair", pair)
	answered, err := tryCommand(ctx, s.copies[0], "review", "list", "--answered", "--json")
	if err != nil {
		return err
	}
	if id := gjson.Get(answered, `#(in_force==true)#|#(by=="`+author+`").id`); id.Exists() {
		delete(s.together, pair)
		_, err = tryCommand(ctx, s.copies[0], "review", "undo", id.Raw)
		return err
	}
	var one, other, otherPerson string
	err = s.analytics.SQL.QueryRowContext(ctx, "SELECT a.customer_id, b.customer_id, b.id FROM order_persons a, order_persons b WHERE a.order_id = $1 AND b.order_id = $2",
		soakPairOrder(pair, 0), soakPairOrder(pair, 1)).Scan(&one, &other, &otherPerson)
	if err != nil {
		return err
	}
	command := "customer merge " + one + " " + other
	if one == other {
		command = "customer split " + one + " --person=" + otherPerson
	}
	if _, err = tryCommand(ctx, s.copies[0], strings.Fields(command+" --by "+author)...); err == nil {
		s.together[pair] = one != other
	}
	return err
}

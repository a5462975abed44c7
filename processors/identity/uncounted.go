package identity

import (
	"context"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/config"
	"github.com/tailrace/tailrace/internal/lib/pgdb"
	"github.com/tailrace/tailrace/processors/identity/match"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// A person on an order that is not sold, or without a name, gender or birth date, is no customer's member. A caller
// still asks about that order, and the store holds their data. So Stage1 files such persons in identity_uncounted,
// under a keyed hash of what they have of first name, surname and birth date, and a customer's page looks them up.

// uncounted returns the hash under which an uncounted person is stored. It is 0 unless at least two of the three values are there.
func (k hashKey) uncounted(first, last string, birth person.Date) int64 {
	if first == "" && last == "" || birth == 0 && (first == "" || last == "") {
		return 0
	}
	return k.sum('u', int64(birth), first+"\n"+last)
}

func (w *writtenPerson) isUncounted(settings *config.Identity, order sourceOrder) bool {
	return settings.Roles.IsCustomer(w.role) && (!w.complete || !sold(settings, order.row))
}

// fileUncounted replaces what is filed for the orders of the changes.
func (tx *storeTx) fileUncounted(settings *config.Identity, key hashKey, changes []*orderChange, orders map[string]sourceOrder) {
	type entry struct {
		key     int64
		orderID string
	}
	var entries []entry
	ids := make([]string, len(changes))
	for i, change := range changes {
		order := orders[change.id]
		if ids[i] = change.id; change.skipped == 0 && sold(settings, order.row) {
			continue
		}
		for _, w := range order.writtenPersons(settings, change.id) {
			e := entry{key.uncounted(w.Keys.First, w.Keys.Last, w.Birth), change.id}
			if e.key != 0 && w.isUncounted(settings, order) && (len(entries) == 0 || entries[len(entries)-1] != e) {
				entries = append(entries, e)
			}
		}
	}
	tx.Queue(`DELETE FROM identity_uncounted WHERE order_id = ANY($1)`, ids)
	insert(tx, "identity_uncounted", "key, order_id", entries, func(e *entry) []any { return []any{e.key, e.orderID} })
}

// readUncounted returns the uncounted appearances that are a profile's, or seem to be. It adds their orders to the explainer's.
func (e *explainer) readUncounted(ctx context.Context, tx *storeTx, p *profile) ([]Appearance, error) {
	keys := map[int64]bool{}
	for i := range p.Records {
		first, last, birth := p.Records[i].Person.Keys.First, p.Records[i].Person.Keys.Last, p.Records[i].Person.Birth
		for _, key := range []int64{e.key.uncounted(first, last, birth), e.key.uncounted(first, last, 0), e.key.uncounted(first, "", birth), e.key.uncounted("", last, birth)} {
			keys[key] = true
		}
	}
	var ids []string
	pgdb.Scan(tx.Queue(`SELECT ARRAY(SELECT order_id FROM identity_uncounted WHERE key = ANY($1))`, sortedKeys(keys)), &ids)
	if err := tx.flush(ctx); err != nil {
		return nil, err
	}
	for _, a := range e.absent[p.ID] {
		if a.orderID != "" {
			ids = append(ids, a.orderID)
		}
	}
	slices.Sort(ids)
	ids = slices.Compact(ids)
	absent := map[string][]*absence{}
	readAbsent(tx, "order_id", ids, func(a *absence) { absent[a.orderID] = append(absent[a.orderID], a) })
	orders := tx.readOrders(ids, true)
	if err := tx.flush(ctx); err != nil {
		return nil, err
	}

	found := []Appearance{}
	for _, id := range ids {
		e.orders[id] = orders[id]
		for _, w := range e.personsOn(id) {
			if !w.isUncounted(e.settings, orders[id]) {
				continue
			}
			r := match.Record{PersonID: w.id, OrderID: id, Role: match.Role(w.role), OrderedAt: orders[id].orderedAt(e.settings), Person: w.Person}
			// Somebody who counted before the order was cancelled is known to be one customer's.
			former := slices.DeleteFunc(slices.Clone(absent[id]), func(a *absence) bool { return !w.complete || a.lookup != e.key.lookup(&w.Person) })
			known := slices.ContainsFunc(former, func(a *absence) bool { return a.profile == p.ID })
			if known || len(former) == 0 && keys[e.key.uncounted(w.Keys.First, w.Keys.Last, w.Birth)] && e.seemsToBe(p, r) {
				appearance := e.appearance(&r)
				appearance.NotCounted, appearance.Presumed = w.whyUncounted(e.settings, orders[id]), !known
				found = append(found, appearance)
			}
		}
	}
	return found, nil
}

// seemsToBe takes a record whose names and birth date, as far as it has them, are the profile's. Showing a namesake's
// trip would be worse than leaving one out, so it must share something more, or have all three and nothing that differs.
func (e *explainer) seemsToBe(p *profile, r match.Record) bool {
	if gender := r.Person.Gender; gender != "" && !slices.ContainsFunc(p.Records, func(own match.Record) bool { return own.Person.Gender == gender }) {
		return false
	}
	shares, differs := false, false
	for _, o := range e.observe(p.Records, []match.Record{r}, nil) {
		switch {
		case slices.Contains(coreFields, o.Field):
		case o.Weighs == For:
			shares = true
		case o.Field == "order" || o.Field == "loyalty id":
			return false
		default:
			differs = true
		}
	}
	return shares || !differs && r.Person.Keys.First != "" && r.Person.Keys.Last != "" && r.Person.Birth != 0
}

func (w *writtenPerson) whyUncounted(settings *config.Identity, order sourceOrder) string {
	if !sold(settings, order.row) {
		return "the order is not sold"
	}
	var missing []string
	for _, field := range []struct {
		name    string
		missing bool
	}{{"first name", w.Keys.First == ""}, {"surname", w.Keys.Last == ""}, {"gender", w.Gender == ""}, {"birth date", w.Birth == 0}} {
		if field.missing {
			missing = append(missing, field.name)
		}
	}
	return "no " + strings.Join(missing, " or ")
}

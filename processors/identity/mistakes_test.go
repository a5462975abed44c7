package identity

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/dev/testkit"
	"github.com/tailrace/tailrace/processors/identity/person"
)

// mistakes deals wrong updates, reloads and cancellations to an agency, one on top of another, and notes who has had each id.
type mistakes struct {
	*agency
	// wrong has the data of the seats that are wrong now.
	wrong map[*seat]person.Raw
	// lastBeforeRows is the id after which the latest reload numbered its rows.
	lastBeforeRows int64
	seatOf         map[string]*seat
	// holders lists the seats that analytics has shown with each id. An id from before the mistakes keeps the seats that it had then.
	holders map[string][]*seat
	// storedHolders lists those that the store has had. Analytics may show only some of them before the next change.
	storedHolders map[string][]*seat
	// firstID has the id that each seat had before the mistakes, and lastOldID the highest of those.
	firstID   map[*seat]string
	lastOldID int
	// unseen holds the new seats that have not had a new id yet. No update touches them,
	// as the pipeline cannot know a first version for a wrong one.
	unseen map[*seat]bool
}

var wrongUpdates = []func(*person.Raw){
	func(p *person.Raw) { p.BirthDate, p.Email = "1985-06-15", "" },
	func(p *person.Raw) { p.LastName = "Nowak" },
	func(p *person.Raw) { p.FirstName = "Bonifacy" },
	func(p *person.Raw) { p.Email, p.Phone, p.Street, p.LDE = "", "", "", "" },
}

func newMistakes(t *testing.T, seed uint64) *mistakes {
	m := &mistakes{
		agency: newAgency(t, "thresholds: {merge: 14}, on_merge: "+[]string{"new_id", "oldest_id"}[seed%2], 1, 300),
		wrong:  map[*seat]person.Raw{}, seatOf: map[string]*seat{}, holders: map[string][]*seat{}, storedHolders: map[string][]*seat{},
		unseen: map[*seat]bool{},
	}
	m.random = rand.New(rand.NewPCG(seed, 2))
	for _, b := range m.orders {
		for _, s := range b.seats {
			m.seatOf[fmt.Sprint(s.id)] = s
		}
	}
	m.noteHolders()
	m.firstID, m.lastOldID = m.idsOfSeats(), m.store.Int(`SELECT `+lastIssuedID)
	for _, alias := range m.analytics.Rows(`SELECT retired_id, customer_id FROM customer_aliases`) {
		m.holders[alias[0]] = slices.Clone(m.holders[alias[1]])
	}
	return m
}

func (m *mistakes) dataOf(s *seat) person.Raw { return cmp.Or(m.wrong[s], s.Raw) }

func (m *mistakes) write(b *booking, s *seat) *cdc.Event {
	m.seatOf[fmt.Sprint(s.id)] = s
	return m.putPerson(s.id, b.id, s.role, m.dataOf(s))
}

// update changes each complete person with a chance of one in n.
func (m *mistakes) update(n int, change func(*seat)) {
	m.inTx(func() {
		for _, b := range m.orders {
			for _, s := range b.seats {
				if _, complete := person.Normalize(s.Raw); complete && !m.unseen[s] && m.random.IntN(n) == 0 {
					change(s)
					m.write(b, s)
				}
			}
		}
	})
}

// load writes every row, and gives an id to those that have none.
func (m *mistakes) load(op cdc.Op, status map[*booking]string) {
	for _, b := range m.orders {
		if b.id == 0 {
			b.id = m.nextID()
		}
		m.writeOrder(b, status[b]).Op = op
		for _, s := range b.seats {
			if s.id == 0 {
				s.id = m.nextID()
			}
			m.write(b, s).Op = op
		}
	}
}

func (m *mistakes) statuses() map[*booking]string {
	status := map[*booking]string{}
	for _, b := range m.orders {
		status[b] = m.status[b.id]
	}
	return status
}

func (m *mistakes) reload() string {
	what, status := "reload", m.statuses()
	if m.random.IntN(2) == 0 {
		what += " from a backup"
		clear(m.wrong)
	}
	if m.random.IntN(4) == 0 {
		what, m.lastBeforeRows = what+" under new ids", m.lastID
	}
	if m.random.IntN(2) == 0 {
		m.inTx(func() { m.truncate(m.lastBeforeRows); m.load(cdc.Create, status) })
		return what
	}
	m.inTx(func() { m.truncate(m.lastBeforeRows) })
	m.lag()
	m.inTx(func() { m.load(cdc.Create, status) })
	return what + " in two transactions"
}

func (m *mistakes) snapshot() {
	for _, table := range []cdc.TableName{ordersTable, personsTable} {
		m.emit(cdc.SnapshotBegin, table, 0, nil)
	}
	m.load(cdc.Read, m.statuses())
	for _, table := range []cdc.TableName{ordersTable, personsTable} {
		m.emit(cdc.SnapshotEnd, table, 0, nil)
	}
}

func (m *mistakes) answerReviews() {
	m.runAll()
	reviews, err := m.Reviews.List(m.ctx, 0, 4)
	require.NoError(m.t, err)
	for _, review := range reviews {
		result, err := pick(m.random, m.corrector().Confirm, m.corrector().Reject)(m.ctx, review.ID, "")
		if !errors.Is(err, ErrNotFound) { // an earlier answer may have parted its people
			m.done(result, err)
		}
		m.runAll()
	}
}

func (m *mistakes) deal() (what string) {
	switch n := m.random.IntN(20); {
	case n < 7:
		kind := m.random.IntN(len(wrongUpdates))
		m.update(1+m.random.IntN(3), func(s *seat) { m.wrong[s] = with(m.dataOf(s), wrongUpdates[kind]) })
		return fmt.Sprint("wrong update ", kind)
	case n < 10:
		m.update(1+m.random.IntN(2), func(s *seat) { delete(m.wrong, s) })
		return "undo"
	case n < 14:
		return m.reload()
	case n < 17:
		for _, b := range m.orders {
			m.writeOrder(b, pick(m.random, b.status, b.status, "Anulowane"))
		}
		return "cancel and sell"
	case n < 18:
		m.snapshot()
		return "snapshot"
	case n < 19:
		m.update(8, func(s *seat) {
			if _, isWrong := m.wrong[s]; !isWrong {
				s.Phone = fmt.Sprint(600_100_000 + m.random.IntN(899_999))
			}
		})
		return "new phones, which stay"
	}
	m.answerReviews()
	return "answer reviews"
}

// lag lets the stages do none, some or all of their work.
func (m *mistakes) lag() {
	if steps := m.random.IntN(3); steps < 2 {
		m.runInSteps(12*steps, m.noteHolders)
		return
	}
	m.runAll()
}

// runAll notes the holders after each step of Stage2, since an id may be issued and retired before the work ends.
func (m *mistakes) runAll() {
	for len(m.events) > 0 {
		m.scan(5000)
	}
	ctx, cancel := context.WithTimeout(m.ctx, testkit.Patience)
	defer cancel()
	require.NoError(m.t, m.Pending.drain(ctx, func(ctx context.Context, stage Stage, keys []string) (workList, error) {
		work, err := m.handle(ctx, stage, keys)
		if stage != Stage1 {
			m.noteHolders()
		}
		return work, err
	}))
}

func (m *mistakes) noteHolders() {
	note := func(holders map[string][]*seat, rows [][]string) {
		for _, row := range rows {
			if s, id := m.seatOf[row[0]], row[1]; !slices.Contains(holders[id], s) {
				holders[id] = append(holders[id], s)
				delete(m.unseen, s)
			}
		}
	}
	note(m.holders, m.analytics.Rows(`SELECT id, customer_id FROM order_persons WHERE customer_id > $1`, m.lastOldID))
	note(m.storedHolders, m.store.Rows(`SELECT person_id, customer FROM identity_members JOIN identity_profiles USING (profile) WHERE customer > $1`, m.lastOldID))
}

func (m *mistakes) idsOfSeats() map[*seat]string {
	ids := map[*seat]string{}
	for _, row := range m.analytics.Rows(`SELECT id, customer_id FROM order_persons`) {
		ids[m.seatOf[row[0]]] = row[1]
	}
	return ids
}

// lostIDs lists the ids that lead neither to a seat that has had them, nor to one that was the same customer at the start.
func (m *mistakes) lostIDs() (lost []string) {
	now := m.idsOfSeats()
	for _, row := range m.analytics.Rows(`
		SELECT id, coalesce((SELECT customer_id FROM customer_aliases WHERE retired_id = id), id) FROM unnest($1::text[]::bigint[]) id ORDER BY id`,
		slices.Collect(maps.Keys(m.holders))) {
		leadsThere := func(s *seat) bool { return now[s] == row[1] }
		holders := slices.Concat(m.holders[row[0]], m.storedHolders[row[0]])
		if !slices.ContainsFunc(holders, func(s *seat) bool { return leadsThere(s) || slices.ContainsFunc(m.holders[m.firstID[s]], leadsThere) }) {
			lost = append(lost, row[0])
		}
	}
	return lost
}

// Maria's own order is deleted, and her data is put in Anna's row. Either of them may then be back first.
func TestACustomerWhoHadAnothersRowForAWhileKeepsHerID(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	people := map[int64]person.Raw{1: anna, 2: maria}
	for _, sequence := range [][]int64{{1, 2}, {2, 1}} {
		r.sell(1, anna)
		r.sell(2, maria)
		r.runAll()
		ids := []int64{r.customerOf(1), r.customerOf(2)}
		r.deleteOrder(2)
		r.sell(1, maria)
		r.runAll()
		for _, order := range sequence {
			r.sell(order, people[order])
			r.runAll()
		}
		r.requireConsistent()
		require.Equal(t, ids, []int64{r.customerOf(1), r.customerOf(2)}, sequence)
		r.startAfresh()
	}
}

var mistakeSeeds = flag.Uint64("mistakes", 0, "how many further seeds the tests of stacked mistakes try")

func forMistakeSeeds(t *testing.T, seeds []uint64, test func(*testing.T, *mistakes)) {
	for seed := range *mistakeSeeds {
		seeds = append(seeds, 100+seed)
	}
	for _, seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			test(t, newMistakes(t, seed))
		})
	}
}

// pileUp deals some mistakes, each after a call of meanwhile, and then undoes them all.
func (m *mistakes) pileUp(t *testing.T, meanwhile func()) {
	for range 8 {
		meanwhile()
		t.Log(m.deal())
		m.lag()
	}
	clear(m.wrong)
	m.update(1, func(*seat) {})
	m.lag()
	m.restoreAll()
	m.runAll()
	m.requireConsistent()
}

func TestNoIDIsLostThroughStackedMistakes(t *testing.T) {
	forMistakeSeeds(t, []uint64{6, 10, 109, 124, 146, 155, 165, 189, 195, 220, 230, 357}, func(t *testing.T, m *mistakes) {
		m.pileUp(t, func() {})
		require.Empty(t, m.lostIDs(), "of which those up to %d are from before the mistakes", m.lastOldID)
	})
}

// sellMore books a few customers again, with their loyalty ids but another surname and no contacts, so that only that id joins them.
func (m *mistakes) sellMore() {
	for _, b := range slices.Clone(m.orders) {
		if s := b.seats[0]; s.LDE != "" && m.random.IntN(8) == 0 {
			again := person.Raw{FirstName: s.FirstName, LastName: pick(m.random, "Żak", "Wróbel", "Sowa"), Gender: s.Gender, BirthDate: "1971-02-03", LDE: s.LDE}
			m.book(again)
		}
	}
}

// book sells a new order to one person.
func (m *mistakes) book(p person.Raw) *seat {
	s := &seat{role: "orderer", Raw: p}
	b := &booking{day: int64(1000 + len(m.orders)), status: "Sprzedana", seats: []*seat{s}}
	m.orders = append(m.orders, b)
	m.inTx(func() { m.restore(b) })
	m.seatOf[fmt.Sprint(s.id)] = s
	return s
}

// sellToLookalikes sells two orders each to a few people. Each is a customer with a new
// phone, or a stranger who really has the names and birth date that a customer has by mistake.
func (m *mistakes) sellToLookalikes() {
	for _, b := range slices.Clone(m.orders) {
		s := pick(m.random, b.seats...)
		if m.firstID[s] == "" || m.unseen[s] || m.random.IntN(10) > 0 {
			continue
		}
		shown := pick(m.random, s.Raw, m.dataOf(s), m.dataOf(s))
		p := person.Raw{FirstName: shown.FirstName, LastName: shown.LastName, Gender: shown.Gender, BirthDate: shown.BirthDate}
		p.Phone = fmt.Sprint(500_100_000 + m.random.IntN(899_999))
		for range 2 {
			added := m.book(p)
			m.unseen[added] = true
			if id := m.firstID[s]; p.FirstName == s.FirstName && p.LastName == s.LastName && p.BirthDate == s.BirthDate {
				m.firstID[added], m.holders[id] = id, append(m.holders[id], added)
			}
		}
	}
}

func TestNoIDIsLostToLookalikesWhoArriveAmidMistakes(t *testing.T) {
	forMistakeSeeds(t, []uint64{161, 182}, func(t *testing.T, m *mistakes) {
		m.pileUp(t, m.sellToLookalikes)
		require.Empty(t, m.lostIDs(), "of which those up to %d are from before the mistakes", m.lastOldID)
	})
}

// A rollback or a return puts members back without matching them. That must not cost a merge that was due meanwhile.
func TestOrdersThatArriveAmidMistakesAreMatched(t *testing.T) {
	forMistakeSeeds(t, []uint64{145, 162, 228, 246, 254}, func(t *testing.T, m *mistakes) {
		m.pileUp(t, m.sellMore)
		require.Empty(t, m.customersWithOneLoyaltyID())

		before := m.results()
		m.store.Exec(`INSERT INTO identity_owed (stage, key, reason) SELECT $1, profile, $2 FROM identity_profiles`, int(Stage2), int(notCompared))
		m.runAll()
		require.Equal(t, before.customers, m.results().customers, "no sure merge was left")
	})
}

// customersWithOneLoyaltyID lists the pairs that share one, and that no reviewer has parted from anybody.
func (m *mistakes) customersWithOneLoyaltyID() (pairs []string) {
	parted := m.store.Strings(`SELECT customer FROM identity_rejections JOIN identity_members USING (person_id) JOIN identity_profiles USING (profile)`)
	holderOf := map[string]string{}
	for s, id := range m.idsOfSeats() {
		if p, _ := person.Normalize(s.Raw); p.LDE != "" && !slices.Contains(parted, id) {
			if holderOf[p.LDE] = cmp.Or(holderOf[p.LDE], id); holderOf[p.LDE] != id {
				pairs = append(pairs, holderOf[p.LDE]+" and "+id)
			}
		}
	}
	return pairs
}

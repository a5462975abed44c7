package identity

import (
	"encoding/hex"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// requireNote checks the only answer's note, and that the store shows it nowhere while it is sealed.
func (r *rig) requireNote(want, when string) {
	answers, err := r.Reviews.Answered(r.ctx, 0, 10)
	require.NoError(r.t, err)
	require.Len(r.t, answers, 1, when)
	require.Equal(r.t, want, answers[0].Note, when)
	if want == "" {
		require.NotContains(r.t, r.everything(), "monday", when)
		require.NotContains(r.t, r.everything(), hex.EncodeToString([]byte("Monday")), when)
		require.NotZero(r.t, r.store.Int(`SELECT count(*) FROM identity_decisions WHERE sealed_note IS NOT NULL AND note_key IS NULL`), when)
	}
}

func TestANoteIsUnreadableUntilAllItsPeopleAreBack(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	r.sell(1, jan)
	r.sell(2, janek)
	r.runAll()
	r.splitOff(2)
	for _, step := range []struct {
		what, note string
		change     func()
	}{
		{"both are deleted", "", func() { r.deleteOrder(1); r.deleteOrder(2) }},
		{"one is back", "", func() { r.sell(1, jan) }},
		{"both are back", testNote, func() { r.sell(2, janek) }},
		{"one is cancelled", testNote, func() { r.putOrder(2, "Anulowane") }},
		{"a week has passed", testNote, r.forgetDeleted},
		{"the cancelled order is deleted", "", func() { r.deleteOrder(2) }},
		{"he is back on another order, with another e-mail", testNote, func() { r.sell(3, with(janek, func(p *person.Raw) { p.Email, p.City = "j@wp.example", "Radom" })) }},
		{"the other has a wrong birth date", testNote, func() { r.putPerson(1, 1, "orderer", wrongBirth(jan)) }},
		{"that row is deleted", "", func() { r.deleteOrder(1) }},
		{"it is loaded from a backup", testNote, func() { r.sell(1, jan) }},
		{"it is deleted again", "", func() { r.deleteOrder(1) }},
	} {
		step.change()
		r.runAll()
		r.requireNote(step.note, step.what)
	}
	r.forgetDeleted()
	r.sell(1, jan)
	r.runAll()
	require.NotContains(t, r.everything(), "monday", "he was forgotten")
	r.startAfresh()
}

package match

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/processors/identity/person"
)

// Orders arrive in any sequence, and the profile is abridged after each.
func TestAnAbridgedProfileStandsForTheWhole(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(values ...string) string { return values[random.IntN(len(values))] }
		versions := make([]person.Person, 1+random.IntN(5))
		for i := range versions {
			versions[i], _ = person.Normalize(person.Raw{
				FirstName: pick("Ola", "Oleńka", "Olenka", "Aleksandra", "Olga"), LastName: pick("Wójcik", "Wojcik", "Nowak"),
				Gender: "K", BirthDate: "1980-03-05", Email: pick("", "ola@wp.example", "aw@wp.example"), City: pick("", "Łódź", "Lodz", "Radom"),
			})
		}
		var whole, abridged Profile
		for n := range 150 {
			id := strconv.Itoa(n)
			r := Record{PersonID: id, OrderID: id, Role: Orderer, OrderedAt: time.Unix(random.Int64N(100), 0), Person: versions[random.IntN(len(versions))]}
			whole.Records, abridged.Records = append(whole.Records, r), append(abridged.Records, r)
			abridged = abridged.Abridge(0, nil, nil)
			require.Equal(t, whole.Summary(), abridged.Summary(), "seed %d", seed)
			require.Equal(t, whole.Terms(), abridged.Terms())
			require.Equal(t, whole.Keys(), abridged.Keys())
		}
		require.LessOrEqual(t, len(abridged.Records), (maxSupport+1)*len(versions))
	}
}

package cutover

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/processors/identity/match"
)

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.csv")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestFilesOfOldIDsReadAlike(t *testing.T) {
	for _, content := range []string{
		"person_id,customer_id\n9,70\n1200,4000\n",
		"\ufeffEksport z CRM;;\r\n;;\r\nNazwisko;ID klienta;ID osoby\r\nLis;4\u00a0000;1 200\r\n;;\r\nŻak;70;9\r\n",
		"CUSTOMER ID\tOsobaNr\n70.0\t\"=\"\"9\"\"\"\n4000\t'1200\n70\t9\nNULL\t5\n\t6\n",
		"person_id|customer_id\n9|070\n1200|4000\n(2 rows)\n",
		"person_id;customer_id\n9;70\n1200;4000\nRazem;4070\n",
	} {
		ids, err := ReadOldIDs(writeFile(t, content), "", "OsobaNr")
		require.NoError(t, err, content)
		assert.Equal(t, []OldID{{"9", 70}, {"1200", 4000}}, ids.Rows, content)
		assert.Equal(t, int64(4000), ids.Highest, content)
	}
}

func TestBadFilesAreExplained(t *testing.T) {
	const header = "person_id,customer_id\n"
	for message, content := range map[string]string{
		"it must name the columns person_id, customer_id": "id,name\n1,Jan\n",
		"no line has both":                                      header + "1,\n",
		`line 2: customer_id is "C-17"`:                         header + "1,C-17\n",
		`customer_id is "0"`:                                    header + "1,0\n",
		`customer_id is "1.2E+15"`:                              header + "1,1.2E+15\n",
		"rounded or formatted":                                  header + "\"1,200\",7\n",
		`line 3: person "1" has customer_id 8, but 7 on line 2`: header + "1,7\n1,8\n",
		"two columns are headed":                                "person_id,customer_id,Customer ID\n1,2,3\n",
	} {
		_, err := ReadOldIDs(writeFile(t, content), "", "id")
		assert.ErrorContains(t, err, message)
	}
	for message, content := range map[string]string{
		"no column is headed verdict":  "person_a,person_b\n1,2\n",
		"it must be same or different": "person_a,person_b,verdict\n1,2,maybe\n",
		"needs both":                   "person_a,person_b,verdict\n1,,same\n",
	} {
		_, _, err := ReadVerdicts(writeFile(t, content), "")
		assert.ErrorContains(t, err, message)
	}
}

func TestContradictions(t *testing.T) {
	verdicts, warnings, err := ReadVerdicts(writeFile(t, "Person A;Person B;Verdict\n1;2;Same\n2;3;SAME\n3;1;different\n4;4;different\n5;8;same\n9;10;\n2;1;same\n"), "")
	require.NoError(t, err)
	assert.Equal(t, []string{"lines without a verdict, ignored: 1, the first on line 7"}, warnings)
	earlier := []match.Ruling{{A: []string{"5"}, B: []string{"6"}}}
	assert.Len(t, Unrecorded(verdicts, earlier), 5)
	assert.Equal(t, []string{
		`line 4 says that persons "3" and "1" differ, but they are the same by lines 2, 3, 8`,
		`line 5 says that person "4" differs from itself`,
		`an earlier answer says that persons "5" and "6" differ, but they would be one customer by line 6`,
	}, Contradictions(verdicts, earlier, map[string]Matched{"5": {Customer: 1}, "6": {Customer: 2}, "8": {Customer: 2}}))
}

func TestCompare(t *testing.T) {
	rows := []OldID{{"1", 10}, {"2", 20}, {"3", 20}, {"4", 20}, {"5", 30}, {"6", 40}, {"7", 50}}
	matched := map[string]Matched{"1": {Customer: 1}, "2": {Customer: 2}, "3": {Customer: 3}, "4": {Customer: 3}, "5": {Customer: 4}, "6": {Customer: 4}}
	assert.Equal(t, Comparison{
		Compared: 6, Reached: 5, OldCustomers: 4, Agreed: 1, Joins: 1, Splits: 1,
		JoinExamples:  []Example{{{30, []string{"5"}, "", true}, {40, []string{"6"}, "", true}}},
		SplitExamples: []Example{{{20, []string{"3", "4"}, "", true}, {20, []string{"2"}, "", false}}},
	}, Compare(rows, matched, 5))
}

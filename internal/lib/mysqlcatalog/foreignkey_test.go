package mysqlcatalog

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestForeignKeysWithOddNames(t *testing.T) {
	definition := strings.ReplaceAll(`CREATE TABLE ~t~ (
  ~a~ int COMMENT 'CONSTRAINT ~x~ FOREIGN KEY (~a~) REFERENCES ~p~ (~id~) ON DELETE CASCADE',
  CONSTRAINT ~x) FOREIGN~ FOREIGN KEY (~a~, ~b, (c)~) REFERENCES ~my.db~.~p~~q~ (~id~, ~n~) ON DELETE SET NULL ON UPDATE CASCADE,
  CONSTRAINT ~y~ FOREIGN KEY (~a~) REFERENCES ~ON DELETE CASCADE~ (~id~) ON UPDATE RESTRICT
) ENGINE=InnoDB`, "~", "`")
	assert.Equal(t, []ForeignKey{
		{Columns: []string{"a", "b, (c)"}, ParentDatabase: "my.db", Parent: "p`q", ParentColumns: []string{"id", "n"}, OnDelete: SetNull, OnUpdate: Cascade},
		{Columns: []string{"a"}, Parent: "ON DELETE CASCADE", ParentColumns: []string{"id"}},
	}, ParseForeignKeys(definition))
}

package mysql

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

// A statement reaches every source on its server, so these cases have one of their own and take turns.
func TestStatementFormat(t *testing.T) {
	t.Parallel()
	server := testkit.PrivateServer(t, devdb.MySQL)
	newDB := func(t *testing.T) (db *testkit.DB, leastURL string) {
		db = testkit.NewDB(t, server, simpleTable, `CREATE TABLE plain (id int PRIMARY KEY); CREATE TABLE wired (id int PRIMARY KEY);
			CREATE VIEW seen AS SELECT * FROM t; CREATE TRIGGER wire AFTER INSERT ON wired FOR EACH ROW INSERT INTO t VALUES (NEW.id, 0)`,
			"CREATE FUNCTION put() RETURNS int DETERMINISTIC BEGIN INSERT INTO t VALUES (1, 0); RETURN 1; END")
		db.Exec(fmt.Sprintf(`CREATE USER %s IDENTIFIED BY '%s';
			GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO %[1]s; GRANT SELECT ON t TO %[1]s`, db.Name, server.Password))
		return db, strings.Replace(db.URL, devdb.User, db.Name, 1)
	}
	asStatement := func(db *testkit.DB, sql string) {
		db.Exec("SET binlog_format = STATEMENT; " + sql + "; SET binlog_format = ROW")
	}

	for cause, sql := range map[string]string{
		"through a trigger on": "INSERT INTO wired VALUES (1)",
		"through view":         "INSERT INTO seen VALUES (1, 0)",
		"through function":     "INSERT INTO plain VALUES (PUT())",
	} {
		t.Run(cause, func(t *testing.T) {
			db, _ := newDB(t)
			p := newPipe(t, db.URL, "t").start().sync()
			asStatement(db, sql)
			assert.Equal(t, []string{"t", "r1"}, p.repair(cause).changes())
		})
	}

	t.Run("from another database", func(t *testing.T) {
		db, url := newDB(t)
		other := testkit.NewDB(t, server, "CREATE TABLE plain (id int PRIMARY KEY); CREATE TABLE wired (id int PRIMARY KEY)",
			"CREATE TRIGGER wire AFTER INSERT ON wired FOR EACH ROW INSERT INTO "+db.Name+".t VALUES (NEW.id, 0)")
		p := newPipe(t, url, "t").start().sync()
		asStatement(other, "INSERT INTO plain VALUES (UNIX_TIMESTAMP(NOW()))")
		assert.Empty(t, p.changes())
		if server.MariaDB { // it does not log which databases a statement used
			p.stop()
			db.Exec("GRANT SELECT, TRIGGER, EXECUTE ON " + other.Name + ".* TO " + db.Name)
			p.start()
		}
		asStatement(other, "INSERT INTO wired VALUES (1)")
		assert.Equal(t, []string{"t", "r1"}, p.repair("through a trigger").changes())
	})

	t.Run("harmless, once the user may see that", func(t *testing.T) {
		db, url := newDB(t)
		p := newPipe(t, url, "t").start().sync()
		asStatement(db, "INSERT INTO plain SELECT COUNT(*) FROM t; UPDATE plain a JOIN plain b ON a.id = b.id SET a.id = 2")
		asStatement(db, "INSERT INTO plain SELECT id AS put FROM wired")
		db.Exec("INSERT INTO t VALUES (1, 1)")
		grant := "GRANT SELECT, TRIGGER, EXECUTE ON `" + db.Name + "`.*"
		p.awaitFailure(grant)
		p.stop()
		db.Exec(grant + " TO " + db.Name)
		assert.Equal(t, []string{"c1"}, p.start().changes())
	})
}

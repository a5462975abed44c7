package e2e

import (
	"flag"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/tailrace/tailrace/internal/dev/child"
	"github.com/tailrace/tailrace/internal/dev/devdb"
	"github.com/tailrace/tailrace/internal/dev/testkit"
)

const deployDir = "../../../deploy"

type composeService struct {
	Image       string
	Command     []string
	Environment map[string]string
	Ports       []string
	Volumes     []string
	Healthcheck struct{ Test []string }
}

func readDeployFile(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(deployDir, name))
	require.NoError(t, err)
	return string(text)
}

func readCompose(t *testing.T) map[string]composeService {
	var file struct{ Services map[string]composeService }
	require.NoError(t, yaml.Unmarshal([]byte(readDeployFile(t, "compose.yaml")), &file))
	require.NotEmpty(t, file.Services)
	return file.Services
}

// mounted returns the file, relative to deploy/, that the service has in a folder of its container.
func (s composeService) mounted(t *testing.T, folder string) string {
	for _, volume := range s.Volumes {
		if source, target, _ := strings.Cut(volume, ":"); strings.HasPrefix(target, folder+"/") {
			return source
		}
	}
	require.FailNow(t, "nothing is mounted in "+folder)
	return ""
}

func TestComposeIsPinnedAndPrivate(t *testing.T) {
	for name, service := range readCompose(t) {
		if service.Image != "" {
			require.Regexp(t, `:v?\d+\.\d+`, service.Image, name)
			require.NotEmpty(t, service.Healthcheck.Test, name)
		}
		for _, port := range service.Ports {
			require.Regexp(t, `^127\.0\.0\.1:`, port, name)
		}
		for _, volume := range service.Volumes {
			if source, _, _ := strings.Cut(volume, ":"); strings.HasPrefix(source, ".") {
				require.FileExists(t, filepath.Join(deployDir, source), name)
			}
		}
	}
}

// nativeCompose runs compose.yaml's services as plain processes. Only addresses and paths change.
type nativeCompose struct {
	t        *testing.T
	services map[string]composeService
	// hosts pairs each address on the compose network with the one that stands in for it.
	hosts []string
}

// startDatabase applies the service's flags over the stock settings, then runs its init script.
func (c *nativeCompose) startDatabase(engine devdb.Engine, address string, stock ...string) *devdb.Server {
	service := c.services[string(engine)]
	flags := slices.Concat(stock, service.Command)
	if engine == devdb.MySQL && testkit.MySQL(c.t).Server.MariaDB {
		for i, flag := range flags {
			flags[i] = "--loose" + flag[1:] // MariaDB has no GTID switches.
		}
	}
	database := testkit.PrivateServer(c.t, engine, flags...)
	for statement := range strings.SplitAfterSeq(readDeployFile(c.t, service.mounted(c.t, "/docker-entrypoint-initdb.d")), ";\n") {
		if statement != "" {
			require.NoError(c.t, database.Exec(c.t.Context(), "", statement), statement)
		}
	}
	c.hosts = append(c.hosts, address, database.Addr)
	return database
}

func (c *nativeCompose) startNATS() {
	service := c.services["nats"]
	// Of a flag given twice, the later wins.
	args := slices.Concat(service.Command, []string{"--addr=127.0.0.1", "--port=-1", "--http_port=-1", "--store_dir=" + c.t.TempDir()})
	options, err := server.ConfigureOptions(flag.NewFlagSet("nats-server", flag.ContinueOnError), args, nil, nil, nil)
	require.NoError(c.t, err)
	options.NoSigs = true
	nats, err := server.NewServer(options)
	require.NoError(c.t, err)
	nats.Start()
	c.t.Cleanup(nats.Shutdown)
	require.True(c.t, nats.ReadyForConnections(testkit.Patience))
	require.Contains(c.t, service.Image, ":"+server.VERSION, "the image is of the version that is tested")

	c.hosts = append(c.hosts, "nats:4222", nats.Addr().String())
	c.awaitHealthy(service, "127.0.0.1:8222", nats.MonitorAddr().String())
}

// command prepares tailrace as the service would run it, with the arguments in place of its own.
func (c *nativeCompose) command(name, listen string, args ...string) *exec.Cmd {
	service := c.services[name]
	cmd := exec.Command(testkit.Binary(c.t), args...)
	cmd.Dir = c.t.TempDir()
	if len(service.Volumes) > 0 {
		config := readDeployFile(c.t, service.mounted(c.t, "/etc/tailrace"))
		require.NoError(c.t, os.WriteFile(filepath.Join(cmd.Dir, "tailrace.yaml"), []byte(config), 0o400))
	}
	local := strings.NewReplacer(append(c.hosts, "0.0.0.0:8080", listen, "/var/lib/tailrace", c.t.TempDir())...)
	for variable, value := range service.Environment {
		cmd.Env = append(cmd.Env, variable+"="+local.Replace(value))
	}
	return cmd
}

// exec is `docker compose exec NAME tailrace ARGS`.
func (c *nativeCompose) exec(name string, args ...string) {
	c.t.Helper()
	output, err := c.command(name, testkit.FreeAddr(c.t), args...).CombinedOutput()
	require.NoError(c.t, err, "tailrace %s\n%s", args, output)
}

// up starts a service and returns the address that stands in for its port 8080.
func (c *nativeCompose) up(name string) string {
	service, listen, log := c.services[name], testkit.FreeAddr(c.t), filepath.Join(c.t.TempDir(), "log")
	process, err := child.Start(c.command(name, listen, service.Command...), log)
	require.NoError(c.t, err)
	c.t.Cleanup(func() {
		if !process.Running() {
			c.t.Errorf("the service %s exited", name)
		}
		process.Kill()
		if c.t.Failed() {
			c.t.Logf("end of the log of %s:\n%s", name, child.LogTail(log, 30))
		}
	})
	c.awaitHealthy(service, "127.0.0.1:8080", listen)
	return listen
}

// awaitHealthy requests the URL that ends the service's health check, if it has one.
func (c *nativeCompose) awaitHealthy(service composeService, inside, outside string) {
	if check := service.Healthcheck.Test; len(check) > 0 {
		url := strings.Replace(check[len(check)-1], inside, outside, 1)
		require.Contains(c.t, url, outside)
		testkit.Eventually(c.t, url+" answers", func() bool { return composeFetch(url) != nil })
	}
}

// composeFetch returns the body of a successful response, or else nil.
func composeFetch(url string) []byte {
	response, err := http.Get(url)
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return nil
	}
	return body
}

func (c *nativeCompose) awaitRow(database *devdb.Server, name, query string) {
	db, err := database.Open(name)
	require.NoError(c.t, err)
	defer db.Close()
	testkit.Eventually(c.t, "there is a row for "+query, func() bool { return db.QueryRow(query).Scan(new(int)) == nil })
}

func TestComposeDemoRunsNatively(t *testing.T) {
	c := &nativeCompose{t: t, services: readCompose(t)}
	postgres := c.startDatabase(devdb.Postgres, "postgres:5432", "--wal_level=replica", "--max_slot_wal_keep_size=-1")
	mysql := c.startDatabase(devdb.MySQL, "mysql:3306", "--binlog-row-metadata=MINIMAL", "--gtid-mode=OFF", "--enforce-gtid-consistency=OFF")
	c.startNATS()

	c.exec("seed", c.services["seed"].Command...)
	c.exec("seed", c.services["seed"].Command...) // as on a second `docker compose up`
	crm := c.up("crm")
	c.hosts = append(c.hosts, "crm:8080", crm)
	c.exec("tailrace", "check")
	c.up("traffic")
	c.up("worker")
	main := c.up("tailrace")
	c.exec("tailrace", "wait", "--timeout", testkit.Patience.String())

	c.awaitRow(postgres, "analytics", `SELECT 1 FROM orders WHERE ordered_at > now() - interval '1 hour' AND customer_id IS NOT NULL`)
	c.awaitRow(postgres, "analytics", `SELECT 1 FROM order_persons GROUP BY customer_id HAVING count(DISTINCT order_id) > 1`)
	c.awaitRow(postgres, "analytics", `SELECT 1 FROM gb_analyzer.products`)
	for _, table := range []string{"products", "product_reviews", "categories", "search_queries"} {
		c.awaitRow(mysql, "gb_console", `SELECT 1 FROM summary_wishlist_`+table+` WHERE crawl_status = 2`)
	}
	t.Run("every metric that the alerts and Grafana name exists", func(t *testing.T) {
		requireDeployedMetrics(t, string(composeFetch("http://"+main+"/metrics")))
	})
}

// Locate prints the path of the server that the demo and the tests would use, or fails with the
// command that installs one. The make scripts ask it before they fetch anything. With "advice", it only says how to install a program.
//
//	go run ./internal/dev/devdb/locate postgres|mysql
//	go run ./internal/dev/devdb/locate advice postgres|mysql|chromium
package main

import (
	"fmt"
	"log"
	"os"

	"github.com/tailrace/tailrace/internal/dev/devdb"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) == 3 && os.Args[1] == "advice" {
		fmt.Println(devdb.InstallAdvice(os.Args[2]))
		return
	}
	finders := map[string]func() (string, error){"postgres": devdb.FindPostgres, "mysql": devdb.FindMySQL}
	if len(os.Args) != 2 || finders[os.Args[1]] == nil {
		log.Fatal("usage: locate postgres|mysql")
	}
	path, err := finders[os.Args[1]]()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(path)
}

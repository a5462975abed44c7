package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/tailrace/tailrace/config"
)

func initCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Write a commented config file; with -c -, print it",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if a.path == "-" {
				fmt.Print(config.Example)
				return nil
			}
			file, err := os.OpenFile(a.path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600) // it will hold passwords
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists already; name another file with -c, or print the example with -c -", a.path)
			}
			if err != nil {
				return err
			}
			_, err = file.WriteString(config.Example)
			if err := errors.Join(err, file.Close()); err != nil {
				return err
			}
			fmt.Printf("Wrote %s. Put your databases in it, then run `tailrace check`.\n", a.path)
			return nil
		},
	}
}

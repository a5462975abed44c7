package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/bcrypt"
	"golang.org/x/term"
)

func passwordCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "password",
		Short: "Hash a dashboard user's password, for users.NAME.password_hash",
		Long:  "Asks for the password, or reads one line from standard input if that is not a terminal.",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			const shortest, mostBytes = 8, 72 // bcrypt reads no more
			password, err := readPassword()
			if err != nil {
				return err
			}
			if length := utf8.RuneCountInString(password); length < shortest || len(password) > mostBytes {
				return fmt.Errorf("the password has %d characters; it needs at least %d, and may take at most %d bytes", length, shortest, mostBytes)
			}
			hash, err := bcrypt.GenerateFromPassword([]byte(password), bcrypt.DefaultCost)
			if err == nil {
				fmt.Println(string(hash))
			}
			return err
		},
	}
}

func readPassword() (string, error) {
	input := int(os.Stdin.Fd())
	if !term.IsTerminal(input) {
		line, err := bufio.NewReader(os.Stdin).ReadString('\n')
		if errors.Is(err, io.EOF) {
			err = nil
		}
		return strings.TrimRight(line, "\r\n"), err
	}
	var typed []string
	for _, prompt := range []string{"Password: ", "Again: "} {
		fmt.Fprint(os.Stderr, prompt)
		password, err := term.ReadPassword(input)
		fmt.Fprintln(os.Stderr)
		if err != nil {
			return "", err
		}
		typed = append(typed, string(password))
	}
	if typed[0] != typed[1] {
		return "", errors.New("the two passwords differ; try again")
	}
	return typed[0], nil
}

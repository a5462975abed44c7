package config

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/bcrypt"
)

// User is somebody who signs in to the dashboard with a name and a password.
type User struct {
	Role UserRole `yaml:"role"`
	// PasswordHash is a bcrypt hash, as `tailrace password` prints it.
	PasswordHash string `yaml:"password_hash"`
}

// UserRole says what a user may do. Each role includes those before it.
type UserRole string

// The roles of users.
const (
	// Viewer may see the overview, customers and the review queue.
	Viewer UserRole = "viewer"
	// Reviewer may also answer reviews and correct customers.
	Reviewer UserRole = "reviewer"
	// Operator may also see raw events, and retry or drop dead letters.
	Operator UserRole = "operator"
)

var userRoles = []UserRole{Viewer, Reviewer, Operator}

// Includes reports whether the role may do all that another may.
func (r UserRole) Includes(other UserRole) bool {
	return slices.Index(userRoles, r) >= slices.Index(userRoles, other)
}

// Users holds the users by their names, which are in lower case once loaded.
type Users map[string]User

// Named returns the user whose name was typed, in any letter case, and the name as it is stored.
func (u Users) Named(typed string) (name string, user User, found bool) {
	name = strings.ToLower(strings.TrimSpace(typed))
	user, found = u[name]
	return name, user, found
}

var userName = regexp.MustCompile(`^[\pL\pN._@-]{1,64}$`)

func (u *Users) complete() error {
	complete := Users{}
	for _, typed := range slices.Sorted(maps.Keys(*u)) {
		user := (*u)[typed]
		user.Role = UserRole(strings.ToLower(string(user.Role)))
		name, _, taken := complete.Named(typed)
		_, notAHash := bcrypt.Cost([]byte(user.PasswordHash))
		switch {
		case !userName.MatchString(name):
			return fmt.Errorf("users: %q is not a name; use up to 64 letters, digits and . _ @ -", typed)
		case taken:
			return fmt.Errorf("users: %s is listed twice; letter case does not tell names apart", name)
		case !slices.Contains(userRoles, user.Role):
			return fmt.Errorf("users.%s.role is %q; it must be viewer, reviewer or operator", typed, user.Role)
		case notAHash != nil:
			return fmt.Errorf("users.%s.password_hash must be a hash, and not the password itself; `tailrace password` prints one", typed)
		}
		complete[name] = user
	}
	*u = complete
	return nil
}

package web

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/tailrace/tailrace/config"
)

// contentPolicy lets the page load only its own files, and turn no string into markup or code.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// guard refuses requests that another web site may have caused, and sets the headers that every answer has.
func guard(settings config.HTTP, next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")

		site := r.Header.Get("Sec-Fetch-Site")
		switch host := (&url.URL{Host: r.Host}).Hostname(); {
		case !knownHost(settings, host):
			http.Error(w, fmt.Sprintf("tailrace does not answer to the name %q; add it to http.hosts in the config", host), http.StatusForbidden)
		case origins.Check(r) != nil, r.URL.Path != "/" && (site == "cross-site" || site == "same-site"): // a link to the page is fine
			http.Error(w, "requests from other sites are refused", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// knownHost reports whether a request names this server in a way that an attacker cannot set up by DNS rebinding.
func knownHost(settings config.HTTP, host string) bool {
	if _, err := netip.ParseAddr(host); err == nil {
		return true
	}
	own, _, _ := net.SplitHostPort(settings.Listen)
	return slices.ContainsFunc(append([]string{"localhost", own}, settings.Hosts...), func(name string) bool { return strings.EqualFold(name, host) })
}

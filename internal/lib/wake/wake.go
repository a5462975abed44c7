// Package wake lets one goroutine tell another that there may be work, without waiting for it.
package wake

// Up wakes whoever receives from a channel of capacity one, now or next. Several calls count as one.
func Up(sleeper chan<- struct{}) {
	select {
	case sleeper <- struct{}{}:
	default:
	}
}

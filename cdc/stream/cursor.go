package stream

import (
	"context"
	"errors"
)

// Cursor is a follower's place in a stream. The zero Cursor is the beginning.
//
// A sequence alone is not enough. After a power cut a stream can lose its last messages. Capture then
// reads those changes again, and they get other sequences, while the old ones go to other messages.
type Cursor struct {
	// Seq and Stored (in nanoseconds since 1970) identify the last message handled.
	Seq    uint64 `json:"seq"`
	Stored int64  `json:"stored"`
	// Position is that of the last change from the source's log that was handled.
	Position string `json:"position,omitempty"`
	// Repeats is set while the follower passes over changes that capture has read a second time.
	// It is the sequence of the last of them.
	Repeats uint64 `json:"repeats,omitempty"`
}

// Cursors are the copies in NATS of the cursors of a stream's followers. Retention discards nothing after any of them.
type Cursors struct{ stream *Stream }

// Cursors returns the saved cursors of the stream's followers.
func (s *Stream) Cursors() Cursors { return Cursors{s} }

type savedCursor struct {
	Follower string `json:"follower"`
	Cursor   Cursor `json:"cursor"`
}

func (c Cursors) key(follower string) string { return "cursor." + c.stream.Source + "." + follower }

// Load returns a follower's saved cursor, which is at most a second or so behind its work.
func (c Cursors) Load(ctx context.Context, follower string) (Cursor, error) {
	saved, _, err := Load[savedCursor](ctx, c.stream.Bus.state, c.key(follower))
	return saved.Cursor, err
}

// Save records a follower's cursor.
func (c Cursors) Save(ctx context.Context, follower string, cursor Cursor) error {
	return Store(ctx, c.stream.Bus.state, c.key(follower), savedCursor{follower, cursor})
}

// Followers names the followers that have a saved cursor.
func (c Cursors) Followers(ctx context.Context) (names []string, err error) {
	all, err := c.all(ctx)
	for _, saved := range all {
		names = append(names, saved.Follower)
	}
	return names, err
}

// Forget stops keeping history for a follower that is no longer run.
func (c Cursors) Forget(ctx context.Context, follower string) error {
	state, resends := c.stream.Bus.state, c.stream.Resends(follower)
	requests, err := resends.List(ctx)
	return errors.Join(err, resends.Remove(ctx, requests), state.Delete(ctx, resends.revisionKey()),
		state.Delete(ctx, c.memoKey(follower)), state.Delete(ctx, c.key(follower)))
}

func (c Cursors) all(ctx context.Context) ([]savedCursor, error) {
	return LoadAll[savedCursor](ctx, c.stream.Bus.JetStream, c.stream.Bus.state, c.key("*"))
}

// register saves the zero cursor for those of the followers that have none.
func (c Cursors) register(ctx context.Context, followers []string) error {
	for _, name := range followers {
		if err := Swap(ctx, c.stream.Bus.state, c.key(name), savedCursor{Follower: name}, 0); err != nil && !IsConflict(err) {
			return err
		}
	}
	return nil
}

func (c Cursors) forgetAll(ctx context.Context) error {
	followers, err := c.Followers(ctx)
	if err != nil {
		return err
	}
	for _, name := range followers {
		if err := c.Forget(ctx, name); err != nil {
			return err
		}
	}
	return nil
}

func (c Cursors) memoKey(follower string) string { return "memo." + c.stream.Source + "." + follower }

// SaveMemo stores a small value that a follower without a database of its own needs after a restart.
func SaveMemo[T any](ctx context.Context, c Cursors, follower string, memo T) error {
	return Store(ctx, c.stream.Bus.state, c.memoKey(follower), memo)
}

// LoadMemo returns the value that SaveMemo stored, or the zero value.
func LoadMemo[T any](ctx context.Context, c Cursors, follower string) (T, error) {
	memo, _, err := Load[T](ctx, c.stream.Bus.state, c.memoKey(follower))
	return memo, err
}

package stream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"
	"golang.org/x/sync/singleflight"

	"github.com/tailrace/tailrace/cdc"
	"github.com/tailrace/tailrace/internal/lib/clock"
)

// AnswerTime is how long a part works on a request about its progress before it replies "not yet". The caller then asks again.
const AnswerTime = time.Second

// Progress lets any process wait until a stream's capture or a follower has caught up. It asks the running part by a NATS
// request. Saved cursors would not do: after a power cut, they can be ahead of a stream that has lost its last messages.
type Progress struct{ stream *Stream }

// Progress returns the means to wait for the stream's capture and followers.
func (s *Stream) Progress() Progress { return Progress{s} }

// Reached is the answer of a part that has caught up.
type Reached struct {
	// Seq is a sequence up to which the part's work is done.
	Seq uint64
	// Problem, if set, says what the part had to leave out, such as a table that cannot be captured.
	Problem string
}

// leftOut is an error if a part has caught up only by leaving something out.
func (r Reached) leftOut(part string) error {
	if r.Problem == "" {
		return nil
	}
	return fmt.Errorf("%s: %s", part, r.Problem)
}

func (p Progress) captureSubject() string {
	return p.stream.Bus.Names.internal("sync." + p.stream.Source)
}

func (p Progress) followerSubject(name string) string {
	return p.stream.Bus.Names.internal("await." + p.stream.Source + "." + name)
}

// AwaitCapture waits until everything committed in the source before the call is in the stream,
// at or below the sequence in the answer, and no snapshot is unfinished. It keeps waiting while capture is down.
func (p Progress) AwaitCapture(ctx context.Context) (Reached, error) {
	return p.ask(ctx, p.captureSubject(), nuid.Next())
}

// AwaitFollower waits until the named follower has applied the stream up to seq.
func (p Progress) AwaitFollower(ctx context.Context, name string, seq uint64) (Reached, error) {
	return p.ask(ctx, p.followerSubject(name), strconv.FormatUint(seq, 10))
}

// AwaitAll waits until capture and then some followers have all that was committed in the source before the call. It returns what
// they had to leave out. If ctx ends first, late names the part that it was waiting for.
func (p Progress) AwaitAll(ctx context.Context, followers ...string) (late string, leftOut error) {
	capture := CapturePart(p.stream.Source)
	captured, err := p.AwaitCapture(ctx)
	if err != nil {
		return capture, nil
	}
	problems := []error{captured.leftOut(capture)}
	for _, follower := range followers {
		applied, err := p.AwaitFollower(ctx, follower, captured.Seq)
		if err != nil {
			return follower, nil
		}
		problems = append(problems, applied.leftOut(follower))
	}
	return "", errors.Join(problems...)
}

// Applied asks a follower how far it has come. live is false if it does not answer at once.
func (p Progress) Applied(ctx context.Context, follower string) (seq uint64, live bool) {
	reached, _ := p.askOnce(ctx, p.followerSubject(follower), "0", AnswerTime/2)
	if reached == nil {
		return 0, false
	}
	return reached.Seq, true
}

// AnswerAsCapture serves AwaitCapture until ctx ends. catchUp does the waiting, and returns the sequence.
func (p Progress) AnswerAsCapture(ctx context.Context, catchUp func() (uint64, error)) error {
	part := CapturePart(p.stream.Source)
	return p.answer(ctx, p.captureSubject(), part, func(string) (uint64, error) { return catchUp() })
}

// AnswerAsFollower serves AwaitFollower and Applied until ctx ends. reach waits for a sequence, and returns the one applied.
func (p Progress) AnswerAsFollower(ctx context.Context, name string, reach func(seq uint64) (uint64, error)) error {
	return p.answer(ctx, p.followerSubject(name), name, func(question string) (uint64, error) {
		seq, err := strconv.ParseUint(question, 10, 64)
		if err != nil {
			return 0, err
		}
		return reach(seq)
	})
}

func (p Progress) ask(ctx context.Context, subject, question string) (Reached, error) {
	for {
		reached, err := p.askOnce(ctx, subject, question, 3*AnswerTime)
		if reached != nil {
			return *reached, nil
		}
		if err != nil {
			if err := clock.Sleep(ctx, 50*time.Millisecond); err != nil {
				return Reached{}, err
			}
		}
	}
}

// askOnce returns nil without an error for "not yet". The reply's body is the sequence, and a header holds the problem.
func (p Progress) askOnce(ctx context.Context, subject, question string, timeout time.Duration) (*Reached, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	reply, err := p.stream.Bus.JetStream.Conn().RequestWithContext(ctx, subject, []byte(question))
	if err != nil || len(reply.Data) == 0 {
		return nil, err
	}
	var reached Reached
	if reached.Seq, err = strconv.ParseUint(string(reply.Data), 10, 64); err != nil {
		return nil, err
	}
	if problem := reply.Header.Get(problemHeader); problem != "" {
		err = json.Unmarshal([]byte(problem), &reached.Problem)
	}
	return &reached, err
}

// problemHeader holds Reached.Problem as a JSON string, since a header cannot have line breaks.
const problemHeader = "Tailrace-Problem"

// answer replies to questions until ctx ends. If a question is repeated, it shares the call of find that is still running.
func (p Progress) answer(ctx context.Context, subject, part string, find func(question string) (uint64, error)) error {
	questions := make(chan *nats.Msg, 256)
	subscription, err := p.stream.Bus.JetStream.Conn().ChanSubscribe(subject, questions)
	if err != nil {
		return err
	}
	defer subscription.Unsubscribe() //nolint:errcheck // fails only on a closed connection

	var (
		open    singleflight.Group
		replies sync.WaitGroup
	)
	defer replies.Wait()
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case msg := <-questions:
			question := string(msg.Data)
			found := open.DoChan(question, func() (any, error) { return find(question) })
			replies.Go(func() { reply(ctx, msg, found, p.stream.Bus.Parts.Part(part)) })
		}
	}
}

func reply(ctx context.Context, question *nats.Msg, found <-chan singleflight.Result, part *Part) {
	answer := nats.NewMsg(question.Reply)
	select {
	case result := <-found:
		if seq, ok := result.Val.(uint64); ok && result.Err == nil {
			answer.Data = strconv.AppendUint(nil, seq, 10)
		}
		if problem := cdc.Refusal(part.Report().Findings); problem != nil {
			const longest = 4000
			text := problem.Error()
			answer.Header.Set(problemHeader, string(cdc.AppendString(nil, text[:min(len(text), longest)])))
		}
	case <-time.After(AnswerTime):
	case <-ctx.Done():
	}
	_ = question.RespondMsg(answer) // the asker asks again
}

package stream

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/tailrace/tailrace/cdc"
)

// A table's description is a message of its own, before the first event that it describes. Now and then capture repeats
// all descriptions. Checkpoints name where it last did so, and retention cuts only there, so no event outlives its description.

// descriptionKind is followed in a subject by the table's schema and name.
const descriptionKind Kind = "schema."

// DescriptionSubject is the subject of a table's descriptions.
func (s *Stream) DescriptionSubject(table cdc.TableName) string {
	return s.Subject(descriptionKind) + subjectToken(table.Schema) + "." + subjectToken(table.Name)
}

// IsDescription reports whether a message with this subject describes a table.
func (s *Stream) IsDescription(subject string) bool {
	return strings.HasPrefix(subject, s.Subject(descriptionKind))
}

// Descriptions holds the description in force for each table that has one.
type Descriptions map[cdc.TableName]*cdc.Description

// Descriptions returns those that are in force just after the message at a sequence, such as a cursor's.
// There are none in the part of a stream that tailrace wrote before it described tables.
func (h History) Descriptions(ctx context.Context, seq uint64) (Descriptions, error) {
	v, err := h.stream.View(ctx)
	if err != nil {
		return nil, err
	}
	span := Range{From: max(v.FirstSeq, 1), To: min(seq, v.LastSeq)}
	msg, err := v.Last(ctx, h.stream.Subject(AnyCheckpoint), UpTo(span.To))
	if err != nil {
		return nil, err
	}
	if msg != nil {
		checkpoint, err := ParseCheckpoint(msg.Data)
		if err != nil {
			return nil, err
		}
		span.From = max(span.From, checkpoint.Described)
	}
	inForce := Descriptions{}
	for { // this needs no consumer, which a NATS account may have none left for
		msg, err := v.Next(ctx, h.stream.Subject(descriptionKind+">"), span.From)
		if msg == nil || msg.Sequence > span.To {
			return inForce, err
		}
		description, err := h.AssembleDescription(ctx, msg.Sequence, msg.Data)
		if err != nil {
			return nil, err
		}
		inForce[description.TableName], span.From = description, msg.Sequence+1
	}
}

// AssembleDescription parses the description at a sequence. For a large one it reads the fragments too.
func (h History) AssembleDescription(ctx context.Context, seq uint64, body []byte) (*cdc.Description, error) {
	body, err := h.join(ctx, seq, body)
	if err != nil {
		return nil, err
	}
	description := new(cdc.Description)
	if err := json.Unmarshal(body, description); err != nil {
		return nil, fmt.Errorf("read the description at sequence %d: %w", seq, err)
	}
	return description, nil
}

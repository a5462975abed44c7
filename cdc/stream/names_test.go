package stream

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tailrace/tailrace/cdc"
)

func TestSubjectEscapesWhatNATSWouldMisread(t *testing.T) {
	require.Equal(t, "cdc.s.a%2Eb.%2A%20%3E%25Zamówienia", Names{}.Table("s", cdc.TableName{Schema: "a.b", Name: "* >%Zamówienia"}))
}

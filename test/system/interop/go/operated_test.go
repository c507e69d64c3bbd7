// Scenarios in which the test that runs them plays the operator. They are for ordermq alone.
package interop

import (
	"context"
	"testing"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/require"
)

// The operator resets the group to the end, and then sends "new".
func TestOperatedResetGetsPastAFailingMessage(t *testing.T) {
	s := newStage(t, 1)
	s.send(s.message("bad"), s.message("behind"))
	handled := make(chan string, 10)
	attempts := 0
	s.consume("*", func(_ context.Context, message *primitive.MessageExt) consumer.ConsumeResult {
		if string(message.Body) != "bad" {
			handled <- string(message.Body)
			return consumer.ConsumeSuccess
		}
		// Tells the operator that it is stuck.
		if attempts++; attempts == 2 {
			s.send(s.message("stuck"))
		}
		return consumer.SuspendCurrentQueueAMoment
	}, consumer.WithConsumerOrder(true))
	require.Equal(t, "new", <-handled)
}

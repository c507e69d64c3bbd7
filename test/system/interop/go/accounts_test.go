package interop

import (
	"testing"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/require"
)

// The operator has made this account an admin, and has created the topic.
func TestOperatedAccounts(t *testing.T) {
	account := primitive.Credentials{AccessKey: "root", SecretKey: "the secret of root"}
	s := &stage{T: t, topic: t.Name(), group: t.Name() + "-group"}
	var err error
	s.producer, err = rocketmq.NewProducer(
		producer.WithNsResolver(s.resolver()),
		producer.WithInstanceName(s.instanceName()),
		producer.WithSendMsgTimeout(patience),
		producer.WithCredentials(account))
	require.NoError(t, err)
	require.NoError(t, s.producer.Start())
	s.send(s.message("signed"))
	require.Equal(t, []string{"signed"}, bodies(s.await(s.consume("*", succeed, consumer.WithCredentials(account)), 1)))

	// These two sign what they ask of a broker, but not what they ask of a name server.
	tool, err := admin.NewAdmin(admin.WithResolver(s.resolver()), admin.WithCredentials(account))
	require.NoError(t, err)
	_, err = tool.FetchPublishMessageQueues(ctx, s.topic)
	require.ErrorContains(t, err, "requires credentials")

	s.group = t.Name() + "-pullers"
	pull, err := rocketmq.NewPullConsumer(s.consumerOptions(consumer.WithCredentials(account))...)
	require.NoError(t, err)
	require.NoError(t, pull.Subscribe(s.topic, consumer.MessageSelector{}))
	require.ErrorContains(t, pull.Start(), "route info not found")
}

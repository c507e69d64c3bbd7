// Scenarios for the stock Go client. stock-clients.test.ts runs each in a process of its own.
package interop

import (
	"context"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/require"
)

const (
	patience = 2 * time.Minute
	tick     = 100 * time.Millisecond
)

var ctx = context.Background()

// A stage gives a test a topic and a group, both named after it, and makes its clients.
type stage struct {
	*testing.T
	topic    string
	group    string
	queues   []*primitive.MessageQueue
	producer rocketmq.Producer
	clients  int
}

func newStage(t *testing.T, queues int, options ...producer.Option) *stage {
	s := &stage{T: t, topic: t.Name(), group: t.Name() + "-group"}
	tool, err := admin.NewAdmin(admin.WithResolver(s.resolver()))
	require.NoError(t, err)
	require.NoError(t, tool.CreateTopic(ctx,
		admin.WithTopicCreate(s.topic),
		admin.WithBrokerAddrCreate(s.setting("BROKER_ADDR")),
		admin.WithReadQueueNums(queues),
		admin.WithWriteQueueNums(queues)))
	require.Eventually(t, func() bool {
		s.queues, _ = tool.FetchPublishMessageQueues(ctx, s.topic)
		return len(s.queues) == queues
	}, patience, tick)

	s.producer, err = rocketmq.NewProducer(append(options,
		producer.WithNsResolver(s.resolver()),
		producer.WithInstanceName(s.instanceName()),
		producer.WithSendMsgTimeout(20*time.Second))...)
	require.NoError(t, err)
	require.NoError(t, s.producer.Start())
	return s
}

func (s *stage) setting(name string) string {
	value := os.Getenv(name)
	require.NotEmpty(s, value, "%s must be set", name)
	return value
}

// Without a resolver, the client asks a public web address for its name server.
func (s *stage) resolver() primitive.NsResolver {
	return primitive.NewPassthroughResolver([]string{s.setting("NAMESRV_ADDR")})
}

func (s *stage) instanceName() string {
	s.clients++
	return s.topic + strconv.Itoa(s.clients)
}

func (s *stage) consumerOptions(options ...consumer.Option) []consumer.Option {
	return append(options,
		consumer.WithNsResolver(s.resolver()),
		consumer.WithInstance(s.instanceName()),
		consumer.WithGroupName(s.group),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset))
}

func (s *stage) message(body string) *primitive.Message {
	return primitive.NewMessage(s.topic, []byte(body))
}

func (s *stage) send(messages ...*primitive.Message) *primitive.SendResult {
	result, err := s.producer.SendSync(ctx, messages...)
	require.NoError(s, err)
	require.Equal(s, primitive.SendOK, result.Status)
	return result
}

// An inbox records each message that a push consumer's handler is given.
type inbox struct {
	sync.Mutex
	messages []*primitive.MessageExt
}

type handler func(context.Context, *primitive.MessageExt) consumer.ConsumeResult

func succeed(context.Context, *primitive.MessageExt) consumer.ConsumeResult {
	return consumer.ConsumeSuccess
}

func (s *stage) consume(tags string, handle handler, options ...consumer.Option) *inbox {
	push, err := rocketmq.NewPushConsumer(s.consumerOptions(options...)...)
	require.NoError(s, err)
	box := &inbox{}
	selector := consumer.MessageSelector{Type: consumer.TAG, Expression: tags}
	require.NoError(s, push.Subscribe(s.topic, selector,
		func(call context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			box.Lock()
			defer box.Unlock()
			box.messages = append(box.messages, batch...)
			return handle(call, batch[0]), nil
		}))
	require.NoError(s, push.Start())
	return box
}

func (s *stage) await(box *inbox, count int) (messages []*primitive.MessageExt) {
	require.Eventually(s, func() bool {
		box.Lock()
		defer box.Unlock()
		messages = box.messages
		return len(messages) >= count
	}, patience, tick, "waiting for %d messages", count)
	return messages
}

func bodies(messages []*primitive.MessageExt) (texts []string) {
	for _, message := range messages {
		texts = append(texts, string(message.Body))
	}
	return texts
}

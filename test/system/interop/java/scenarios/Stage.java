import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.TreeSet;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** What one scenario works with: a topic and a group of its own, and clients that are shut down after it. */
@SuppressWarnings("deprecation")
final class Stage implements AutoCloseable {
  private static DefaultMQProducer sharedProducer;
  private static DefaultMQPullConsumer sharedReader;

  final String topic;
  final String group;
  final DefaultMQProducer producer;
  private final List<Runnable> shutdowns = new ArrayList<>();

  Stage(String name) throws Exception {
    startSharedClients();
    topic = name;
    group = name + "-group";
    producer = sharedProducer;
  }

  private static synchronized void startSharedClients() throws Exception {
    if (sharedProducer != null) return;
    sharedProducer = Clients.producer("ZLIB");
    sharedReader = Clients.pullConsumer("readers");
    Clients.start(sharedProducer::start);
    Clients.start(sharedReader::start);
  }

  void start(Clients.Startable start, Runnable shutdown) throws Exception {
    shutdowns.add(shutdown);
    Clients.start(start);
  }

  @Override
  public void close() {
    shutdowns.forEach(Runnable::run);
  }

  /** Creates the topic, and gives its queues in order. */
  List<MessageQueue> createTopic(int queues) throws Exception {
    Clients.createTopic(topic, queues);
    return producer.fetchPublishMessageQueues(topic);
  }

  Message message(String body) {
    return new Message(topic, body.getBytes(UTF_8));
  }

  SendResult send(Message message) throws Exception {
    return stored(producer.send(message));
  }

  /** Sends the numbers from `first` up to `end` as bodies, number n to queue n modulo the count of queues. */
  void sendNumbers(int first, int end) throws Exception {
    for (int n = first; n < end; n++) stored(producer.send(message("" + n), Driver.BY_ORDER_ID, n));
  }

  /** A push consumer of the topic, in the group, that is not yet started. */
  DefaultMQPushConsumer pushConsumer() throws Exception {
    var consumer = Clients.pushConsumer(group);
    consumer.subscribe(topic, "*");
    return consumer;
  }

  /** Starts the consumer. The list grows as it consumes. */
  List<MessageExt> consumeConcurrently(DefaultMQPushConsumer consumer) throws Exception {
    var received = new CopyOnWriteArrayList<MessageExt>();
    startConcurrent(
        consumer,
        (messages, context) -> {
          received.addAll(messages);
          return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
    return received;
  }

  /** Starts the consumer. The list grows as it consumes. */
  List<MessageExt> consumeOrderly(DefaultMQPushConsumer consumer) throws Exception {
    var received = new CopyOnWriteArrayList<MessageExt>();
    startOrderly(
        consumer,
        (messages, context) -> {
          received.addAll(messages);
          return ConsumeOrderlyStatus.SUCCESS;
        });
    return received;
  }

  void startConcurrent(DefaultMQPushConsumer consumer, MessageListenerConcurrently listener) throws Exception {
    consumer.registerMessageListener(listener);
    start(consumer::start, consumer::shutdown);
  }

  void startOrderly(DefaultMQPushConsumer consumer, MessageListenerOrderly listener) throws Exception {
    consumer.registerMessageListener(listener);
    start(consumer::start, consumer::shutdown);
  }

  /** Waits until the broker has the group's offsets, and they add up to `count`. */
  void awaitCommitted(long count) {
    await()
        .ignoreExceptions()
        .untilAsserted(
            () -> {
              var offsets = Clients.admin().examineConsumeStats(group, topic).getOffsetTable().values();
              assertThat(offsets.stream().mapToLong(each -> each.getConsumerOffset()).sum()).isEqualTo(count);
            });
  }

  /** Waits until the topic holds exactly `count` messages, and gives them queue by queue. */
  List<MessageExt> awaitStored(int count) {
    return awaitStored(topic, count);
  }

  static List<MessageExt> awaitStored(String topic, int count) {
    var messages =
        await().ignoreException(MQClientException.class).until(() -> read(topic), all -> all.size() >= count);
    assertThat(messages).hasSize(count);
    return messages;
  }

  private static List<MessageExt> read(String topic) throws Exception {
    var messages = new ArrayList<MessageExt>();
    for (MessageQueue queue : new TreeSet<>(sharedReader.fetchSubscribeMessageQueues(topic))) {
      var result = sharedReader.pull(queue, "*", 0, 32);
      while (result.getPullStatus() == PullStatus.FOUND) {
        messages.addAll(result.getMsgFoundList());
        result = sharedReader.pull(queue, "*", result.getNextBeginOffset(), 32);
      }
    }
    return messages;
  }

  static SendResult stored(SendResult result) {
    assertThat(result.getSendStatus()).isEqualTo(SendStatus.SEND_OK);
    return result;
  }

  static String body(Message message) {
    return new String(message.getBody(), UTF_8);
  }

  static List<String> bodies(Collection<MessageExt> messages) {
    return messages.stream().map(Stage::body).toList();
  }

  static List<String> numbers(int first, int end) {
    return IntStream.range(first, end).mapToObj(Integer::toString).toList();
  }

  /** Waits until the bodies are the expected ones, in any order. */
  static void awaitBodies(Collection<MessageExt> received, List<String> expected) {
    await().untilAsserted(() -> assertThat(bodies(received)).containsAll(expected));
    assertThat(bodies(received)).containsExactlyInAnyOrderElementsOf(expected);
  }

  /** Within each queue, the numbers that are the bodies rise. */
  static void assertQueuesInOrder(List<MessageExt> received) {
    for (int queueId : received.stream().map(MessageExt::getQueueId).distinct().toList()) {
      var ofQueue = received.stream().filter(message -> message.getQueueId() == queueId);
      assertThat(ofQueue.map(message -> Integer.parseInt(body(message)))).isSorted();
    }
  }
}

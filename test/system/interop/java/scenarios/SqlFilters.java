import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.awaitility.Awaitility.await;

import java.util.List;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageQueue;

@SuppressWarnings("deprecation")
final class SqlFilters {
  private static final int SUBSCRIPTION_PARSE_FAILED = 23;
  private static final String LARGE_AND_PAID = "TAGS = 'paid' AND amount >= 10";

  @Scenario("SQL92: an orderly consumer gets what matches in order, and commits past the rest")
  static void orderly(Stage stage) throws Exception {
    stage.createTopic(2);
    sendOrders(stage, 0, 30);
    var received = stage.consumeOrderly(pushConsumer(stage, LARGE_AND_PAID));
    sendOrders(stage, 30, 60);
    stage.awaitCommitted(60);
    Stage.awaitBodies(received, largeAndPaid(60));
    Stage.assertQueuesInOrder(received);
  }

  @Scenario("SQL92: a concurrent consumer gets no message whose property is missing or is not a number")
  static void concurrent(Stage stage) throws Exception {
    stage.createTopic(1);
    stage.send(stage.message("missing"));
    for (String amount : List.of("-1", "5", "many", "9", "010")) {
      var message = stage.message(amount);
      message.putUserProperty("amount", amount);
      stage.send(message);
    }
    var received = stage.consumeConcurrently(pushConsumer(stage, "NOT (amount BETWEEN 1 AND 9)"));
    stage.awaitCommitted(6);
    Stage.awaitBodies(received, List.of("-1", "010"));
  }

  @Scenario("SQL92: each broadcasting member gets what matches")
  static void broadcasting(Stage stage) throws Exception {
    stage.createTopic(2);
    var members = List.of(PushConsumers.broadcaster(stage), PushConsumers.broadcaster(stage));
    for (var member : members) member.subscribe(stage.topic, MessageSelector.bySql(LARGE_AND_PAID));
    var byFirst = stage.consumeConcurrently(members.get(0));
    var bySecond = stage.consumeConcurrently(members.get(1));
    sendOrders(stage, 0, 22);
    Stage.awaitBodies(byFirst, largeAndPaid(22));
    Stage.awaitBodies(bySecond, largeAndPaid(22));
  }

  @Scenario("SQL92: a group's next member goes on with another expression")
  static void changed(Stage stage) throws Exception {
    stage.createTopic(1);
    sendOrders(stage, 0, 10);
    var first = pushConsumer(stage, "amount < 3");
    Stage.awaitBodies(stage.consumeOrderly(first), Stage.numbers(0, 3));
    stage.awaitCommitted(10);
    first.shutdown();

    sendOrders(stage, 10, 20);
    Stage.awaitBodies(stage.consumeOrderly(pushConsumer(stage, "amount > 16")), Stage.numbers(17, 20));
  }

  @Scenario("SQL92: a lite pull consumer polls what matches")
  static void litePull(Stage stage) throws Exception {
    stage.createTopic(2);
    sendOrders(stage, 0, 40);
    var consumer = PullConsumers.litePullConsumer(stage);
    consumer.subscribe(stage.topic, MessageSelector.bySql(LARGE_AND_PAID));
    stage.start(consumer::start, consumer::shutdown);

    var received = PullConsumers.poll(consumer, largeAndPaid(40).size());
    Stage.awaitBodies(received, largeAndPaid(40));
    Stage.assertQueuesInOrder(received);
  }

  @Scenario("SQL92: a pull consumer gives a selector with each pull")
  static void pull(Stage stage) throws Exception {
    var queue = stage.createTopic(1).get(0);
    sendOrders(stage, 0, 20);
    stage.awaitStored(20);
    var consumer = pullConsumer(stage, queue);

    var found = consumer.pull(queue, MessageSelector.bySql(LARGE_AND_PAID), 0, 32);
    assertThat(Stage.bodies(found.getMsgFoundList())).isEqualTo(largeAndPaid(20));
    assertThat(found.getNextBeginOffset()).isEqualTo(20);
    var none = consumer.pull(queue, MessageSelector.bySql("amount IS NULL"), 0, 32);
    assertThat(none.getPullStatus()).isEqualTo(PullStatus.NO_MATCHED_MSG);
    assertThat(none.getNextBeginOffset()).isEqualTo(20);
  }

  @Scenario(value = "SQL92: a pull with a bad expression is refused", ordermqOnly = true)
  static void badPull(Stage stage) throws Exception {
    var queue = stage.createTopic(1).get(0);
    var consumer = pullConsumer(stage, queue);
    assertThatThrownBy(() -> consumer.pull(queue, MessageSelector.bySql("amount >"), 0, 32))
        .isInstanceOfSatisfying(
            MQBrokerException.class,
            error -> assertThat(error.getResponseCode()).isEqualTo(SUBSCRIPTION_PARSE_FAILED));
  }

  @Scenario("SQL92: a bad expression fails a push consumer's start")
  static void badExpression(Stage stage) throws Exception {
    stage.createTopic(1);
    assertThatThrownBy(() -> stage.consumeOrderly(pushConsumer(stage, "amount != 5")))
        .isInstanceOfSatisfying(
            MQClientException.class,
            error -> assertThat(error.getResponseCode()).isEqualTo(SUBSCRIPTION_PARSE_FAILED));
  }

  @Scenario(value = "SQL92: text after the expression fails the start, with its place", ordermqOnly = true)
  static void trailingText(Stage stage) throws Exception {
    stage.createTopic(1);
    assertThatThrownBy(() -> stage.consumeOrderly(pushConsumer(stage, "region LIKE 'eu%'")))
        .hasMessageContainingAll("column 8", "STARTSWITH");
  }

  /** Order n has the amount n, and every third one is paid. */
  private static void sendOrders(Stage stage, int first, int end) throws Exception {
    for (int n = first; n < end; n++) {
      var message = stage.message("" + n);
      message.setTags(n % 3 == 0 ? "paid" : "created");
      message.putUserProperty("amount", "" + n);
      Stage.stored(stage.producer.send(message, Driver.BY_ORDER_ID, n));
    }
  }

  private static List<String> largeAndPaid(int end) {
    return IntStream.range(10, end).filter(n -> n % 3 == 0).mapToObj(Integer::toString).toList();
  }

  private static DefaultMQPushConsumer pushConsumer(Stage stage, String expression) throws Exception {
    var consumer = Clients.pushConsumer(stage.group);
    consumer.subscribe(stage.topic, MessageSelector.bySql(expression));
    return consumer;
  }

  private static DefaultMQPullConsumer pullConsumer(Stage stage, MessageQueue queue) throws Exception {
    var consumer = PullConsumers.pullConsumer(stage);
    // The client refuses SQL92 until the answer to a heartbeat has told it the broker's version.
    var client = consumer.getDefaultMQPullConsumerImpl().getRebalanceImpl().getmQClientFactory();
    client.updateTopicRouteInfoFromNameServer(stage.topic);
    await()
        .ignoreException(MQClientException.class)
        .untilAsserted(
            () -> {
              client.sendHeartbeatToAllBrokerWithLock();
              consumer.pull(queue, MessageSelector.bySql("TRUE"), 0, 1);
            });
    return consumer;
  }
}

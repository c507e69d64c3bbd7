import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

@SuppressWarnings("deprecation")
final class PushConsumers {
  @Scenario("an orderly consumer gets each queue in order, from CONSUME_FROM_FIRST_OFFSET")
  static void orderly(Stage stage) throws Exception {
    stage.createTopic(4);
    stage.sendNumbers(0, 150);
    var received = stage.consumeOrderly(stage.pushConsumer());
    stage.sendNumbers(150, 200);
    Stage.awaitBodies(received, Stage.numbers(0, 200));
    Stage.assertQueuesInOrder(received);
  }

  @Scenario("a concurrent consumer gets the tags that it asked for, and commits past the rest")
  static void tags(Stage stage) throws Exception {
    stage.createTopic(2);
    var consumer = stage.pushConsumer();
    // "Aa" and "BB" have the same hash code.
    consumer.subscribe(stage.topic, "created || Aa");
    var received = stage.consumeConcurrently(consumer);
    for (String tag : List.of("created", "paid", "Aa", "BB", "created", "paid")) {
      var message = stage.message(tag);
      message.setTags(tag);
      stage.send(message);
    }
    stage.awaitCommitted(6);
    Stage.awaitBodies(received, List.of("created", "Aa", "created"));
  }

  @Scenario("a group's next member goes on where the last one stopped")
  static void resume(Stage stage) throws Exception {
    stage.createTopic(2);
    stage.sendNumbers(0, 10);
    var first = stage.pushConsumer();
    Stage.awaitBodies(stage.consumeOrderly(first), Stage.numbers(0, 10));
    stage.awaitCommitted(10);
    first.shutdown();

    stage.sendNumbers(10, 20);
    Stage.awaitBodies(stage.consumeOrderly(stage.pushConsumer()), Stage.numbers(10, 20));
  }

  @Scenario("two clustering members share the queues, and one takes all when the other leaves")
  static void clustering(Stage stage) throws Exception {
    stage.createTopic(4);
    var stayer = stage.pushConsumer();
    var leaver = stage.pushConsumer();
    var byStayer = stage.consumeConcurrently(stayer);
    var byLeaver = stage.consumeConcurrently(leaver);
    await().until(() -> queueIds(stage, stayer).size() == 2 && queueIds(stage, leaver).size() == 2);
    assertThat(queueIds(stage, stayer)).doesNotContainAnyElementsOf(queueIds(stage, leaver));

    stage.sendNumbers(0, 40);
    stage.awaitCommitted(40);
    leaver.shutdown();
    stage.sendNumbers(40, 60);
    await().untilAsserted(() -> assertThat(Stage.bodies(byStayer)).containsAll(Stage.numbers(40, 60)));
    assertThat(byLeaver).hasSize(20);
    Stage.awaitBodies(Stream.concat(byStayer.stream(), byLeaver.stream()).toList(), Stage.numbers(0, 60));
  }

  @Scenario("every broadcasting member gets every message")
  static void broadcasting(Stage stage) throws Exception {
    stage.createTopic(2);
    var byFirst = stage.consumeConcurrently(broadcaster(stage));
    var bySecond = stage.consumeConcurrently(broadcaster(stage));
    stage.sendNumbers(0, 20);
    Stage.awaitBodies(byFirst, Stage.numbers(0, 20));
    Stage.awaitBodies(bySecond, Stage.numbers(0, 20));
  }

  @Scenario(value = "every orderly broadcasting member gets every queue in order", ordermqOnly = true)
  static void orderlyBroadcasting(Stage stage) throws Exception {
    stage.createTopic(2);
    var members = List.of(stage.consumeOrderly(broadcaster(stage)), stage.consumeOrderly(broadcaster(stage)));
    stage.sendNumbers(0, 20);
    for (var received : members) {
      Stage.awaitBodies(received, Stage.numbers(0, 20));
      Stage.assertQueuesInOrder(received);
    }
  }

  @Scenario("CONSUME_FROM_LAST_OFFSET starts a new group at the beginning of a young queue")
  static void fromLast(Stage stage) throws Exception {
    stage.createTopic(1);
    stage.sendNumbers(0, 5);
    var consumer = stage.pushConsumer();
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_LAST_OFFSET);
    var received = stage.consumeConcurrently(consumer);
    stage.sendNumbers(5, 10);
    Stage.awaitBodies(received, Stage.numbers(0, 10));
  }

  @Scenario("CONSUME_FROM_TIMESTAMP delivers everything since that time")
  static void fromTimestamp(Stage stage) throws Exception {
    assertThat(Stage.bodies(consumeSinceFifthOfTen(stage))).endsWith("5", "6", "7", "8", "9");
  }

  @Scenario(value = "CONSUME_FROM_TIMESTAMP delivers nothing older, even on a young queue", ordermqOnly = true)
  static void fromTimestampExactly(Stage stage) throws Exception {
    assertThat(Stage.bodies(consumeSinceFifthOfTen(stage))).isEqualTo(Stage.numbers(5, 10));
  }

  private static List<MessageExt> consumeSinceFifthOfTen(Stage stage) throws Exception {
    stage.createTopic(1);
    stage.sendNumbers(0, 5);
    // The setting counts in whole seconds.
    long sinceMs = (System.currentTimeMillis() / 1000 + 1) * 1000;
    await().until(() -> System.currentTimeMillis() > sinceMs);
    stage.sendNumbers(5, 10);

    var consumer = stage.pushConsumer();
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_TIMESTAMP);
    consumer.setConsumeTimestamp(UtilAll.timeMillisToHumanString3(sinceMs));
    var received = stage.consumeOrderly(consumer);
    await().untilAsserted(() -> assertThat(Stage.bodies(received)).contains("9"));
    return received;
  }

  static DefaultMQPushConsumer broadcaster(Stage stage) throws Exception {
    var consumer = stage.pushConsumer();
    // MessageModel is in different packages in 4.x and 5.x, so it cannot be imported.
    consumer.setMessageModel(Enum.valueOf(consumer.getMessageModel().getDeclaringClass(), "BROADCASTING"));
    return consumer;
  }

  private static Set<Integer> queueIds(Stage stage, DefaultMQPushConsumer consumer) {
    return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet().stream()
        .filter(queue -> queue.getTopic().equals(stage.topic))
        .map(MessageQueue::getQueueId)
        .collect(Collectors.toSet());
  }
}

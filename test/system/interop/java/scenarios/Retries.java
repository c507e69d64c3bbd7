import static org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
import static org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus.RECONSUME_LATER;
import static org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus.SUCCESS;
import static org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.MessageExt;

final class Retries {
  @Scenario("a concurrent consumer's failure comes back through %RETRY% after 10 s")
  static void retry(Stage stage) throws Exception {
    stage.createTopic(1);
    var sent = stage.send(stage.message("fails once"));
    var attempts = new CopyOnWriteArrayList<MessageExt>();
    stage.startConcurrent(
        stage.pushConsumer(),
        (messages, context) -> {
          attempts.addAll(messages);
          return attempts.size() == 1 ? RECONSUME_LATER : CONSUME_SUCCESS;
        });

    await().untilAsserted(() -> assertThat(attempts).hasSize(2));
    MessageExt again = attempts.get(1);
    assertThat(Stage.body(again)).isEqualTo("fails once");
    assertThat(again.getTopic()).isEqualTo(stage.topic);
    assertThat(again.getMsgId()).isEqualTo(sent.getMsgId());
    assertThat(again.getReconsumeTimes()).isEqualTo(1);
    assertThat(again.getStoreTimestamp() - attempts.get(0).getStoreTimestamp()).isGreaterThanOrEqualTo(10_000);
    assertThat(Stage.bodies(Stage.awaitStored("%RETRY%" + stage.group, 1))).containsExactly("fails once");
  }

  @Scenario("a concurrent consumer's message goes to %DLQ% after maxReconsumeTimes")
  static void concurrentDeadLetter(Stage stage) throws Exception {
    stage.createTopic(1);
    stage.send(stage.message("always fails"));
    var consumer = stage.pushConsumer();
    consumer.setMaxReconsumeTimes(2);
    var reconsumeCounts = new CopyOnWriteArrayList<Integer>();
    stage.startConcurrent(
        consumer,
        (messages, context) -> {
          reconsumeCounts.add(messages.get(0).getReconsumeTimes());
          context.setDelayLevelWhenNextConsume(1);
          return RECONSUME_LATER;
        });

    MessageExt dead = Stage.awaitStored("%DLQ%" + stage.group, 1).get(0);
    assertThat(Stage.body(dead)).isEqualTo("always fails");
    assertThat(dead.getProperty("RETRY_TOPIC")).isEqualTo(stage.topic);
    assertThat(reconsumeCounts).containsExactly(0, 1, 2);
  }

  @Scenario("an orderly consumer retries in place")
  static void inPlace(Stage stage) throws Exception {
    var attempts = failSecondOfThree(stage, stage.pushConsumer(), 2);
    assertThat(attempts).containsExactly("0", "1", "1", "1", "2");
  }

  @Scenario("an orderly consumer's message goes to %DLQ% after maxReconsumeTimes, and the queue goes on")
  static void orderlyDeadLetter(Stage stage) throws Exception {
    var consumer = stage.pushConsumer();
    consumer.setMaxReconsumeTimes(1);
    var attempts = failSecondOfThree(stage, consumer, Integer.MAX_VALUE);
    assertThat(Stage.bodies(Stage.awaitStored("%DLQ%" + stage.group, 1))).containsExactly("1");
    assertThat(attempts).containsExactly("0", "1", "1", "2");
  }

  /** Gives the body of each attempt, once the third message is reached. */
  private static List<String> failSecondOfThree(Stage stage, DefaultMQPushConsumer consumer, int failures)
      throws Exception {
    stage.createTopic(1);
    stage.sendNumbers(0, 3);
    var attempts = new CopyOnWriteArrayList<String>();
    stage.startOrderly(
        consumer,
        (messages, context) -> {
          MessageExt message = messages.get(0);
          attempts.add(Stage.body(message));
          boolean fails = message.getQueueOffset() == 1 && message.getReconsumeTimes() < failures;
          return fails ? SUSPEND_CURRENT_QUEUE_A_MOMENT : SUCCESS;
        });
    await().untilAsserted(() -> assertThat(attempts).contains("2"));
    return attempts;
  }
}

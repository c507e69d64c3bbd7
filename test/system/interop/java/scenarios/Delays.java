import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;

final class Delays {
  /** RocketMQ's timer wheel rounds a due time down to its one-second slots. */
  private static final long TIMER_SLACK_MS = 1_000;

  @Scenario("all 18 delay levels are accepted, and the first four come after 1, 5, 10 and 30 s")
  static void levels(Stage stage) throws Exception {
    stage.createTopic(1);
    for (int level = 18; level >= 1; level--) stage.send(atLevel(stage, level));

    var read = stage.awaitStored(4);
    assertThat(Stage.bodies(read)).containsExactlyInAnyOrder("level 1", "level 2", "level 3", "level 4");
    var delaysMs = List.of(1_000L, 5_000L, 10_000L, 30_000L);
    for (MessageExt message : read) {
      assertThat(heldMs(message)).isGreaterThanOrEqualTo(delaysMs.get(message.getDelayTimeLevel() - 1));
    }
  }

  @Scenario("a delayed message takes its place in its queue when it is due")
  static void place(Stage stage) throws Exception {
    var queue = stage.createTopic(4).get(3);
    Stage.stored(stage.producer.send(atLevel(stage, 3), queue));
    Stage.stored(stage.producer.send(stage.message("sent while it waits"), queue));
    stage.awaitStored(2);
    Stage.stored(stage.producer.send(stage.message("sent once it is due"), queue));

    var read = stage.awaitStored(3);
    assertThat(Stage.bodies(read)).containsExactly("sent while it waits", "level 3", "sent once it is due");
    assertThat(read).allMatch(message -> message.getQueueId() == 3);
  }

  @Scenario(value = "timers hold a message for a time, or until a time", needsVersion5 = true)
  static void timers(Stage stage) throws Exception {
    stage.createTopic(1);
    long deliverAtMs = System.currentTimeMillis() + 12_000;
    stage.send(withTimer(stage, "TIMER_DELIVER_MS", deliverAtMs));
    stage.send(withTimer(stage, "TIMER_DELAY_SEC", 8));
    stage.send(withTimer(stage, "TIMER_DELAY_MS", 4_000));

    var read = stage.awaitStored(3);
    assertThat(named(read, "TIMER_DELIVER_MS").getStoreTimestamp()).isGreaterThan(deliverAtMs - TIMER_SLACK_MS - 1);
    assertThat(heldMs(named(read, "TIMER_DELAY_SEC"))).isGreaterThanOrEqualTo(8_000 - TIMER_SLACK_MS);
    assertThat(heldMs(named(read, "TIMER_DELAY_MS"))).isGreaterThanOrEqualTo(4_000 - TIMER_SLACK_MS);
  }

  private static Message atLevel(Stage stage, int level) {
    var message = stage.message("level " + level);
    message.setDelayTimeLevel(level);
    return message;
  }

  /** Does what the setters of 5.x do, which the 4.x client lacks. */
  private static Message withTimer(Stage stage, String property, long value) {
    var message = stage.message(property);
    MessageAccessor.putProperty(message, property, Long.toString(value));
    return message;
  }

  private static MessageExt named(List<MessageExt> messages, String body) {
    return messages.get(Stage.bodies(messages).indexOf(body));
  }

  private static long heldMs(MessageExt message) {
    return message.getStoreTimestamp() - message.getBornTimestamp();
  }
}

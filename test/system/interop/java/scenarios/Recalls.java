import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageAccessor;

final class Recalls {
  @Scenario(value = "a recalled message never comes due, and recalling it again succeeds", needsVersion5 = true)
  static void recalled(Stage stage) throws Exception {
    stage.createTopic(1);
    long deliverAtMs = System.currentTimeMillis() + 20_000;
    var recalled = sendFor(stage, "recalled", deliverAtMs);
    sendFor(stage, "kept", deliverAtMs);
    sendFor(stage, "later", deliverAtMs + 2_000);

    assertThat(recall(stage, handleOf(recalled))).isEqualTo(recalled.getMsgId());
    assertThat(recall(stage, handleOf(recalled))).isEqualTo(recalled.getMsgId());
    assertThat(Stage.bodies(stage.awaitStored(2))).containsExactly("kept", "later");
  }

  @Scenario(value = "a message that has come due cannot be recalled", needsVersion5 = true)
  static void tooLate(Stage stage) throws Exception {
    stage.createTopic(1);
    long deliverAtMs = System.currentTimeMillis() + 10_000;
    var sent = sendFor(stage, "due", deliverAtMs);
    sendFor(stage, "later", deliverAtMs + 2_000);
    stage.awaitStored(2);

    String handle = handleOf(sent);
    assertThatThrownBy(() -> recall(stage, handle)).cause().isInstanceOf(MQBrokerException.class);
  }

  @Scenario(value = "a message without a delay has no recall handle", needsVersion5 = true)
  static void plain(Stage stage) throws Exception {
    stage.createTopic(1);
    assertThat(handleOf(stage.send(stage.message("plain")))).isNull();
  }

  private static SendResult sendFor(Stage stage, String body, long deliverAtMs) throws Exception {
    var message = stage.message(body);
    MessageAccessor.putProperty(message, "TIMER_DELIVER_MS", Long.toString(deliverAtMs));
    return stage.send(message);
  }

  // By reflection, since this file is compiled for 4.x too.

  private static String handleOf(SendResult sent) throws Exception {
    return (String) SendResult.class.getMethod("getRecallHandle").invoke(sent);
  }

  private static String recall(Stage stage, String handle) throws Exception {
    var recallMessage = DefaultMQProducer.class.getMethod("recallMessage", String.class, String.class);
    return (String) recallMessage.invoke(stage.producer, stage.topic, handle);
  }
}

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.MessageExt;

/** With `vipChannelEnabled`, sends, locks and offsets go to the broker's port minus 2. */
@SuppressWarnings("deprecation")
final class VipChannel {
  @Scenario("on the VIP channel, an orderly consumer gets its queues in order, commits, and follows a reset")
  static void orderly(Stage stage) throws Exception {
    send(stage);
    var received = stage.consumeOrderly(consumer(stage));
    Stage.awaitBodies(received, Stage.numbers(0, 20));
    Stage.assertQueuesInOrder(received);
    replay(stage, received);
    Stage.assertQueuesInOrder(received);
  }

  @Scenario("on the VIP channel, a concurrent consumer commits, and follows a reset")
  static void concurrent(Stage stage) throws Exception {
    send(stage);
    var received = stage.consumeConcurrently(consumer(stage));
    Stage.awaitBodies(received, Stage.numbers(0, 20));
    replay(stage, received);
  }

  private static void send(Stage stage) throws Exception {
    stage.createTopic(2);
    var producer = Clients.producer("ZLIB");
    producer.setVipChannelEnabled(true);
    stage.start(producer::start, producer::shutdown);
    for (int n = 0; n < 20; n++) Stage.stored(producer.send(stage.message("" + n), Driver.BY_ORDER_ID, n));
  }

  private static DefaultMQPushConsumer consumer(Stage stage) throws Exception {
    var consumer = stage.pushConsumer();
    consumer.setVipChannelEnabled(true);
    return consumer;
  }

  private static void replay(Stage stage, List<MessageExt> received) throws Exception {
    stage.awaitCommitted(20);
    received.clear();
    Clients.admin().resetOffsetByTimestamp(stage.topic, stage.group, 0, true);
    await().untilAsserted(() -> assertThat(Stage.bodies(received)).containsAll(Stage.numbers(0, 20)));
  }
}

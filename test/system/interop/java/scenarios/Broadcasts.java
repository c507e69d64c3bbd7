import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.util.List;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.impl.MQClientManager;

@SuppressWarnings("deprecation")
final class Broadcasts {
  @Scenario(value = "a reset makes each running broadcasting member replay, in order", ordermqOnly = true)
  static void reset(Stage stage) throws Exception {
    stage.createTopic(1);
    stage.sendNumbers(0, 100);
    var orderly = stage.consumeOrderly(broadcaster(stage));
    var concurrent = stage.consumeConcurrently(broadcaster(stage));
    for (var received : List.of(orderly, concurrent)) Stage.awaitBodies(received, Stage.numbers(0, 100));
    long sinceMs = orderly.get(40).getStoreTimestamp();
    int first = (int) orderly.stream().filter(message -> message.getStoreTimestamp() < sinceMs).count();

    var offsets = Clients.admin().resetOffsetByTimestamp(stage.topic, stage.group, sinceMs, true);
    assertThat(offsets.values()).containsExactly((long) first);
    var expected = Stream.concat(Stage.numbers(0, 100).stream(), Stage.numbers(first, 100).stream()).toList();
    await().untilAsserted(() -> assertThat(Stage.bodies(orderly)).isEqualTo(expected));
    await().untilAsserted(() -> assertThat(Stage.bodies(concurrent)).containsExactlyInAnyOrderElementsOf(expected));
  }

  @Scenario("broadcasting members with one client id each get every message")
  static void twins(Stage stage) throws Exception {
    stage.createTopic(2);
    var members = List.of(broadcaster(stage), broadcaster(stage));
    for (var member : members) member.setInstanceName(stage.topic);
    var byFirst = stage.consumeConcurrently(members.get(0));
    // Otherwise the second would share the first's connections, which two processes do not.
    MQClientManager.getInstance().removeClientFactory(members.get(0).buildMQClientId());
    var bySecond = stage.consumeConcurrently(members.get(1));
    stage.sendNumbers(0, 10);
    Stage.awaitBodies(byFirst, Stage.numbers(0, 10));
    Stage.awaitBodies(bySecond, Stage.numbers(0, 10));
  }

  private static DefaultMQPushConsumer broadcaster(Stage stage) throws Exception {
    var consumer = stage.pushConsumer();
    Driver.broadcast(consumer);
    // So that its file has the offsets from before a reset, which Java 4 reads again.
    consumer.setPersistConsumerOffsetInterval(200);
    return consumer;
  }
}

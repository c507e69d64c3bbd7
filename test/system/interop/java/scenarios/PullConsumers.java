import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;

@SuppressWarnings("deprecation")
final class PullConsumers {
  @Scenario("a pull consumer reads by offset, and is told of the end, a filter and a bad offset")
  static void pull(Stage stage) throws Exception {
    var queue = stage.createTopic(1).get(0);
    stage.sendNumbers(0, 10);
    stage.awaitStored(10);
    var consumer = pullConsumer(stage);

    var found = consumer.pull(queue, "*", 3, 4);
    assertThat(Stage.bodies(found.getMsgFoundList())).isEqualTo(Stage.numbers(3, 7));
    assertThat(List.of(found.getMinOffset(), found.getNextBeginOffset(), found.getMaxOffset()))
        .containsExactly(0L, 7L, 10L);
    assertThat(consumer.pull(queue, "*", 10, 4).getPullStatus()).isEqualTo(PullStatus.NO_NEW_MSG);
    assertThat(consumer.pull(queue, "*", 99, 4).getPullStatus()).isEqualTo(PullStatus.OFFSET_ILLEGAL);
    var filtered = consumer.pull(queue, "absent", 0, 32);
    assertThat(filtered.getPullStatus()).isEqualTo(PullStatus.NO_MATCHED_MSG);
    assertThat(filtered.getNextBeginOffset()).isEqualTo(10);
  }

  @Scenario("a pull consumer finds offsets by time, and commits")
  static void offsets(Stage stage) throws Exception {
    var queue = stage.createTopic(1).get(0);
    stage.sendNumbers(0, 4);
    long lastStoredMs = stage.awaitStored(4).get(3).getStoreTimestamp();
    await().until(() -> System.currentTimeMillis() > lastStoredMs);
    stage.sendNumbers(4, 6);
    var stored = stage.awaitStored(6);
    var consumer = pullConsumer(stage);

    assertThat(consumer.minOffset(queue)).isZero();
    assertThat(consumer.maxOffset(queue)).isEqualTo(6);
    assertThat(consumer.earliestMsgStoreTime(queue)).isEqualTo(stored.get(0).getStoreTimestamp());
    long offset = consumer.searchOffset(queue, stored.get(4).getStoreTimestamp());
    assertThat(stored.get((int) offset).getStoreTimestamp()).isEqualTo(stored.get(4).getStoreTimestamp());

    consumer.pull(queue, "*", 0, 5);
    consumer.updateConsumeOffset(queue, 5);
    consumer.getOffsetStore().persist(queue);
    var successor = pullConsumer(stage);
    await().untilAsserted(() -> assertThat(successor.fetchConsumeOffset(queue, true)).isEqualTo(5));
  }

  @Scenario("a blocking pull is held until a message comes")
  static void longPoll(Stage stage) throws Exception {
    var queue = stage.createTopic(1).get(0);
    var consumer = pullConsumer(stage);
    var pull = new FutureTask<>(() -> consumer.pullBlockIfNotFound(queue, "*", 0, 32));
    new Thread(pull).start();
    Thread.sleep(1_000);
    assertThat(pull).isNotDone();

    stage.sendNumbers(0, 1);
    assertThat(Stage.bodies(pull.get(60, TimeUnit.SECONDS).getMsgFoundList())).containsExactly("0");
  }

  @Scenario("a lite pull consumer subscribes, polls and commits")
  static void liteSubscribe(Stage stage) throws Exception {
    stage.createTopic(4);
    stage.sendNumbers(0, 60);
    var consumer = litePullConsumer(stage);
    consumer.subscribe(stage.topic, "*");
    stage.start(consumer::start, consumer::shutdown);

    var received = poll(consumer, 60);
    Stage.awaitBodies(received, Stage.numbers(0, 60));
    Stage.assertQueuesInOrder(received);
    consumer.commitSync();
    stage.awaitCommitted(60);
  }

  @Scenario("a lite pull consumer is assigned a queue and seeks in it")
  static void liteSeek(Stage stage) throws Exception {
    var queue = stage.createTopic(1).get(0);
    stage.sendNumbers(0, 20);
    var consumer = litePullConsumer(stage);
    stage.start(consumer::start, consumer::shutdown);
    consumer.assign(List.of(queue));
    assertThat(Stage.bodies(poll(consumer, 20))).isEqualTo(Stage.numbers(0, 20));

    consumer.seek(queue, 15);
    assertThat(Stage.bodies(poll(consumer, 5))).isEqualTo(Stage.numbers(15, 20));
  }

  static DefaultMQPullConsumer pullConsumer(Stage stage) throws Exception {
    var consumer = Clients.pullConsumer(stage.group);
    stage.start(consumer::start, consumer::shutdown);
    return consumer;
  }

  static DefaultLitePullConsumer litePullConsumer(Stage stage) {
    var consumer = Clients.separate(new DefaultLitePullConsumer(stage.group));
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setAutoCommit(false);
    return consumer;
  }

  static List<MessageExt> poll(DefaultLitePullConsumer consumer, int count) {
    var received = new ArrayList<MessageExt>();
    await().until(() -> received.addAll(consumer.poll(500)) && received.size() >= count);
    return received;
  }
}

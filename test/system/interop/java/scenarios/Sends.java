import static org.assertj.core.api.Assertions.assertThat;

import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.sysflag.MessageSysFlag;

final class Sends {
  @Scenario("a sync send is stored with every field")
  static void sync(Stage stage) throws Exception {
    var queue = stage.createTopic(4).get(2);
    var message = stage.message("订单 17 ✓");
    message.setTags("paid");
    message.setKeys(List.of("order-17", "user-3"));
    message.setFlag(42);
    message.putUserProperty("région", "zürich");
    long beforeMs = System.currentTimeMillis();
    SendResult result = Stage.stored(stage.producer.send(message, queue));

    assertThat(result.getMessageQueue()).isEqualTo(queue);
    assertThat(result.getQueueOffset()).isZero();
    var read = (MessageClientExt) stage.awaitStored(1).get(0);
    assertThat(Stage.body(read)).isEqualTo("订单 17 ✓");
    assertThat(read.getTopic()).isEqualTo(stage.topic);
    assertThat(read.getQueueId()).isEqualTo(2);
    assertThat(read.getTags()).isEqualTo("paid");
    assertThat(read.getKeys()).isEqualTo("order-17 user-3");
    assertThat(read.getFlag()).isEqualTo(42);
    assertThat(read.getUserProperty("région")).isEqualTo("zürich");
    assertThat(read.getMsgId()).isEqualTo(result.getMsgId());
    assertThat(read.getOffsetMsgId()).isEqualTo(result.getOffsetMsgId());
    assertThat(read.getBornHostString()).isEqualTo("127.0.0.1");
    assertThat(List.of(beforeMs, read.getBornTimestamp(), read.getStoreTimestamp(), System.currentTimeMillis()))
        .isSorted();
  }

  @Scenario("async sends are each called back with their place")
  static void async(Stage stage) throws Exception {
    stage.createTopic(1);
    var results = new ArrayList<CompletableFuture<SendResult>>();
    for (String body : Stage.numbers(0, 50)) {
      var result = new CompletableFuture<SendResult>();
      results.add(result);
      stage.producer.send(
          stage.message(body),
          new SendCallback() {
            public void onSuccess(SendResult sent) {
              result.complete(sent);
            }

            public void onException(Throwable error) {
              result.completeExceptionally(error);
            }
          });
    }
    var offsets = results.stream().map(result -> (int) Stage.stored(result.join()).getQueueOffset()).toList();
    var bodies = Stage.bodies(stage.awaitStored(50));
    assertThat(offsets.stream().map(bodies::get)).containsExactlyElementsOf(Stage.numbers(0, 50));
  }

  @Scenario("oneway sends are stored")
  static void oneway(Stage stage) throws Exception {
    stage.createTopic(2);
    for (String body : Stage.numbers(0, 20)) stage.producer.sendOneway(stage.message(body));
    Stage.awaitBodies(stage.awaitStored(20), Stage.numbers(0, 20));
  }

  @Scenario("a batch is stored in one queue, in order, with each message's id and tag")
  static void batch(Stage stage) throws Exception {
    var queue = stage.createTopic(2).get(1);
    Stage.stored(stage.producer.send(stage.message("0"), queue));
    var batch = Stage.numbers(1, 41).stream().map(stage::message).toList();
    batch.forEach(message -> message.setTags("tag-" + Stage.body(message)));
    SendResult result = Stage.stored(stage.producer.send(batch, queue));

    var read = stage.awaitStored(41).subList(1, 41);
    assertThat(result.getQueueOffset()).isEqualTo(1);
    assertThat(Stage.bodies(read)).isEqualTo(Stage.numbers(1, 41));
    assertThat(read).allMatch(message -> message.getTags().equals("tag-" + Stage.body(message)));
    assertThat(read).map(MessageExt::getMsgId).containsExactly(result.getMsgId().split(","));
    assertThat(read)
        .map(message -> ((MessageClientExt) message).getOffsetMsgId())
        .containsExactly(result.getOffsetMsgId().split(","));
  }

  @Scenario("a selector keeps each key in one queue, in order")
  static void selector(Stage stage) throws Exception {
    stage.createTopic(4);
    for (int n = 0; n < 60; n++) {
      var message = stage.message("" + n);
      message.setKeys("order-" + n % 6);
      Stage.stored(stage.producer.send(message, new SelectMessageQueueByHash(), message.getKeys()));
    }
    var read = stage.awaitStored(60);
    assertThat(read).allMatch(message -> message.getQueueId() == Math.abs(message.getKeys().hashCode() % 4));
    Stage.assertQueuesInOrder(read);
  }

  @Scenario("bodies compressed with zlib, LZ4 and zstd come back whole")
  static void compression(Stage stage) throws Exception {
    stage.createTopic(1);
    var codecs = List.of(CompressionType.ZLIB, CompressionType.LZ4, CompressionType.ZSTD);
    for (var codec : codecs) {
      var producer = Clients.producer(codec.name());
      stage.start(producer::start, producer::shutdown);
      Stage.stored(producer.send(stage.message(codec.name().repeat(10_000))));
    }
    var read = stage.awaitStored(3);
    assertThat(Stage.bodies(read)).isEqualTo(codecs.stream().map(codec -> codec.name().repeat(10_000)).toList());
    assertThat(read).map(message -> MessageSysFlag.getCompressionType(message.getSysFlag())).isEqualTo(codecs);
    assertThat(read).allMatch(message -> message.getStoreSize() < 4096);
  }

  @Scenario("the first send creates a topic of four queues")
  static void autoCreate(Stage stage) throws Exception {
    stage.sendNumbers(0, 8);
    assertThat(stage.awaitStored(8)).map(MessageExt::getQueueId).containsExactly(0, 0, 1, 1, 2, 2, 3, 3);
    assertThat(stage.producer.fetchPublishMessageQueues(stage.topic)).hasSize(4);
  }

  @Scenario("one Message object that is sent twice is stored twice")
  static void resend(Stage stage) throws Exception {
    stage.createTopic(1);
    var message = stage.message("again");
    assertThat(stage.send(message).getMsgId()).isEqualTo(stage.send(message).getMsgId());
    assertThat(Stage.bodies(stage.awaitStored(2))).containsExactly("again", "again");
  }
}

import static org.assertj.core.api.Assertions.assertThat;
import static org.awaitility.Awaitility.await;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;

@SuppressWarnings("deprecation")
final class Traces {
  @Scenario("with enableMsgTrace, each message has a record of its send, and two of its consumption")
  static void traced(Stage stage) throws Exception {
    stage.createTopic(1);
    var producer = Clients.separate(new DefaultMQProducer(stage.group + "-producers", true, null));
    producer.setSendMsgTimeout(stage.producer.getSendMsgTimeout());
    stage.start(producer::start, producer::shutdown);
    var consumer = Clients.separate(new DefaultMQPushConsumer(stage.group, true, null));
    consumer.subscribe(stage.topic, "*");
    var received = stage.consumeConcurrently(consumer);

    var ids = new ArrayList<String>();
    for (String body : Stage.numbers(0, 5)) ids.add(producer.send(stage.message(body)).getMsgId());
    Stage.awaitBodies(received, Stage.numbers(0, 5));
    for (String id : ids) {
      await()
          .ignoreException(MQClientException.class)
          .untilAsserted(() -> assertThat(recordTypes(id)).containsExactlyInAnyOrder("Pub", "SubBefore", "SubAfter"));
    }
  }

  /** Looks them up as `mqadmin queryMsgTraceById` does. One trace message holds the records of several. */
  private static List<String> recordTypes(String id) throws Exception {
    return Clients.admin().queryMessage("RMQ_SYS_TRACE_TOPIC", id, 64, 0, Long.MAX_VALUE).getMessageList().stream()
        .flatMap(message -> Arrays.stream(Stage.body(message).split("\u0002")))
        .filter(record -> record.contains(id))
        .map(record -> record.split("\u0001")[0])
        .toList();
  }
}

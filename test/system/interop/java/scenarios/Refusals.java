import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** What ordermq lacks, it refuses by name. */
final class Refusals {
  @Scenario(value = "a transactional send is refused, and its half message is never delivered", ordermqOnly = true)
  static void transaction(Stage stage) throws Exception {
    stage.createTopic(1);
    var localTransactions = new AtomicInteger();
    var producer = Clients.separate(new TransactionMQProducer(stage.group));
    producer.setSendMsgTimeout(stage.producer.getSendMsgTimeout());
    producer.setTransactionListener(
        new TransactionListener() {
          public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
            localTransactions.incrementAndGet();
            return LocalTransactionState.COMMIT_MESSAGE;
          }

          public LocalTransactionState checkLocalTransaction(MessageExt message) {
            return LocalTransactionState.COMMIT_MESSAGE;
          }
        });
    stage.start(producer::start, producer::shutdown);

    assertThatThrownBy(() -> producer.sendMessageInTransaction(stage.message("half"), null))
        .rootCause()
        .hasMessageFindingMatch("(?i)DESC: .*transaction");
    assertThat(localTransactions).hasValue(0);
    stage.send(stage.message("ordinary"));
    assertThat(Stage.bodies(stage.awaitStored(1))).containsExactly("ordinary");
  }

  @Scenario(value = "a consumer with an SQL92 filter is refused when it starts", ordermqOnly = true)
  static void sql(Stage stage) throws Exception {
    stage.createTopic(1);
    var consumer = stage.pushConsumer();
    consumer.subscribe(stage.topic, MessageSelector.bySql("total > 10"));
    assertThatThrownBy(() -> stage.consumeConcurrently(consumer)).hasMessageFindingMatch("DESC: .*SQL92");
  }

  @Scenario(value = "pop consumption is refused", needsVersion5 = true, ordermqOnly = true)
  static void pop(Stage stage) throws Exception {
    stage.createTopic(1);
    String printed =
        AdminTool.mqadminUnchecked(
            "setConsumeMode -b %s -t %s -g %s -m POP -q 1", AdminTool.brokerAddress(), stage.topic, stage.group);
    assertThat(printed).containsPattern("(?i)DESC: .*\\bpop\\b");
  }
}

import java.util.function.Function;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;

/** A stock `TransactionMQProducer`, with functions for its local transactions and for its answers to checks. */
@SuppressWarnings("deprecation")
final class Transactor {
  interface LocalTransaction {
    LocalTransactionState run();
  }

  interface Open {
    void end(LocalTransactionState decision) throws Exception;
  }

  final TransactionMQProducer client;

  Transactor(String group, Function<MessageExt, LocalTransactionState> check) {
    client = Clients.separate(new TransactionMQProducer(group));
    client.setSendMsgTimeout(20_000);
    // A check goes only to a producer whose heartbeat the broker has had, by default one in 30 s.
    client.setHeartbeatBrokerInterval(1_000);
    client.setPollNameServerInterval(1_000);
    client.setTransactionListener(
        new TransactionListener() {
          public LocalTransactionState executeLocalTransaction(Message message, Object local) {
            return ((LocalTransaction) local).run();
          }

          public LocalTransactionState checkLocalTransaction(MessageExt message) {
            return check.apply(message);
          }
        });
  }

  void start() throws Exception {
    client.start();
  }

  void shutdown() {
    client.shutdown();
  }

  /** A producer sends heartbeats only to the brokers of topics that it has looked up. */
  void introduce(String topic) {
    client.getDefaultMQProducerImpl().getmQClientFactory().updateTopicRouteInfoFromNameServer(topic);
  }

  SendResult send(Message message, LocalTransactionState decision) throws Exception {
    return send(message, () -> decision);
  }

  SendResult send(Message message, LocalTransaction local) throws Exception {
    return client.sendMessageInTransaction(message, local);
  }

  /** `sendMessageInTransaction` takes no selector, so an application that needs one takes its two steps itself. */
  Open begin(Message message, int orderId) throws Exception {
    MessageAccessor.putProperty(message, "TRAN_MSG", "true");
    MessageAccessor.putProperty(message, "PGROUP", client.getProducerGroup());
    SendResult half = client.send(message, Driver.BY_ORDER_ID, orderId);
    return decision -> client.getDefaultMQProducerImpl().endTransaction(message, half, decision, null);
  }
}

import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/**
 * Makes stock clients. Each has connections and a client id of its own, as if it were a separate application.
 * Their timers are the stock ones; only the time-outs are longer, for a busy test machine.
 */
@SuppressWarnings("deprecation")
final class Clients {
  interface Startable {
    void start() throws Exception;
  }

  private static final int TIMEOUT_MS = 20_000;
  private static final AtomicInteger COUNT = new AtomicInteger();
  private static DefaultMQAdminExt admin;

  /** The codec is ZLIB, LZ4 or ZSTD. Only this property sets it in both 4.x and 5.x. */
  static synchronized DefaultMQProducer producer(String codec) {
    System.setProperty("rocketmq.message.compressType", codec);
    var producer = separate(new DefaultMQProducer("producers", signer()));
    producer.setSendMsgTimeout(TIMEOUT_MS);
    return producer;
  }

  static DefaultMQPushConsumer pushConsumer(String group) {
    var consumer = separate(new DefaultMQPushConsumer(group, signer(), new AllocateMessageQueueAveragely()));
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    // Otherwise a shutdown unlocks its queues while listeners still run.
    consumer.setAwaitTerminationMillisWhenShutdown(TIMEOUT_MS);
    return consumer;
  }

  static DefaultMQPullConsumer pullConsumer(String group) {
    return separate(new DefaultMQPullConsumer(group, signer()));
  }

  /** Null, as in the shorter constructors, unless the JVM was given an account. */
  private static RPCHook signer() {
    String accessKey = System.getProperty("driver.accessKey");
    if (accessKey == null) return null;
    return new AclClientRPCHook(new SessionCredentials(accessKey, System.getProperty("driver.secretKey")));
  }

  static <T extends ClientConfig> T separate(T client) {
    client.setInstanceName(ProcessHandle.current().pid() + "-" + COUNT.incrementAndGet());
    client.setMqClientApiTimeout(TIMEOUT_MS);
    return client;
  }

  /** One at a time: dozens of clients that start together starve each other past their fixed time-outs. */
  static synchronized void start(Startable client) throws Exception {
    client.start();
  }

  static synchronized DefaultMQAdminExt admin() throws MQClientException {
    if (admin == null) {
      admin = separate(new DefaultMQAdminExt(TIMEOUT_MS));
      admin.start();
    }
    return admin;
  }

  /** Creates or resizes a topic on every broker, and waits until its route says so. */
  static synchronized void createTopic(String topic, int queues) throws Exception {
    var brokers = admin().examineBrokerClusterInfo().getBrokerAddrTable().values();
    for (var broker : brokers) {
      admin().createAndUpdateTopicConfig(broker.selectBrokerAddr(), new TopicConfig(topic, queues, queues, 6));
    }
    long deadline = System.currentTimeMillis() + 60_000;
    while (brokersInRoute(topic, queues) < brokers.size()) {
      if (System.currentTimeMillis() > deadline) throw new IllegalStateException("No route to " + topic);
      Thread.sleep(20);
    }
  }

  private static long brokersInRoute(String topic, int queues) throws Exception {
    try {
      var route = admin().examineTopicRouteInfo(topic);
      return route.getQueueDatas().stream().filter(data -> data.getWriteQueueNums() == queues).count();
    } catch (MQClientException unknownTopic) {
      return 0;
    }
  }
}

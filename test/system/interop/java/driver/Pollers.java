import com.alibaba.fastjson.JSONObject;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.MQPullConsumerScheduleService;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** Pull consumers that run until they are closed, and report each message as a listener does. */
@SuppressWarnings("deprecation")
final class Pollers {
  private static final Map<String, AutoCloseable> RUNNING = new ConcurrentHashMap<>();
  private static final Map<String, DefaultLitePullConsumer> LITE = new ConcurrentHashMap<>();

  static void startLite(String name, JSONObject options) throws Exception {
    var consumer = Clients.separate(new DefaultLitePullConsumer(options.getString("group")));
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setAutoCommitIntervalMillis(1000);
    Driver.setTimers(consumer, options);
    consumer.subscribe(options.getString("topic"), options.getString("tags"));
    Clients.start(consumer::start);
    var isClosed = new AtomicBoolean();
    var loop =
        new Thread(
            () -> {
              while (!isClosed.get()) consumer.poll(100).forEach(m -> Commands.emit(name, Driver.describe(m)));
            });
    loop.start();
    LITE.put(name, consumer);
    RUNNING.put(
        name,
        () -> {
          isClosed.set(true);
          loop.join();
          consumer.commitSync();
          consumer.shutdown();
        });
  }

  /** A `DefaultMQPullConsumer` that takes its share of the queues, and commits after each pull. */
  static void startPlain(String name, JSONObject options) throws Exception {
    var service = new MQPullConsumerScheduleService(options.getString("group"));
    var consumer = Clients.separate(service.getDefaultMQPullConsumer());
    Driver.setTimers(consumer, options);
    service.registerPullTaskCallback(
        options.getString("topic"),
        (queue, context) -> {
          try {
            long offset = Math.max(0, consumer.fetchConsumeOffset(queue, false));
            var result = consumer.pull(queue, options.getString("tags"), offset, 32);
            if (result.getMsgFoundList() != null)
              result.getMsgFoundList().forEach(m -> Commands.emit(name, Driver.describe(m)));
            consumer.updateConsumeOffset(queue, result.getNextBeginOffset());
          } catch (Exception error) {
            // It is called again in a moment.
            error.printStackTrace();
          }
        });
    Clients.start(service::start);
    RUNNING.put(name, service::shutdown);
  }

  static void subscribe(String name, String topic, String tags) throws Exception {
    LITE.get(name).subscribe(topic, tags);
  }

  static void close(String name) throws Exception {
    LITE.remove(name);
    RUNNING.remove(name).close();
  }
}

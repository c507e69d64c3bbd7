import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * The benchmark's work, with stock Java clients. It reads one command a line, and answers "result RATE P99_MS".
 * A body starts with its key's index, its number within that key, and when it was sent.
 */
public final class Load {
  interface Task {
    void run(int thread) throws Exception;
  }

  private static final int BODY_BYTES = 1024;
  private static final AtomicInteger GROUPS = new AtomicInteger();
  private static final DefaultMQProducer PRODUCER = new DefaultMQProducer("bench");

  public static void main(String[] args) throws Exception {
    try {
      PRODUCER.setSendMsgTimeout(30_000);
      PRODUCER.start();
      var input = new BufferedReader(new InputStreamReader(System.in));
      for (String line; (line = input.readLine()) != null; ) {
        String[] words = line.split(" ");
        int[] numbers = Arrays.stream(words).skip(2).mapToInt(Integer::parseInt).toArray();
        System.out.println("result " + switch (words[0]) {
          case "send" -> send(words[1], numbers[0], numbers[1], numbers[2], 0);
          case "batch" -> sendBatches(words[1], numbers[0], numbers[1], numbers[2]);
          case "drain" -> drain(words[1], numbers[0], numbers[1], numbers[2]);
          case "latency" -> latency(words[1], numbers[0], numbers[1], numbers[2]);
          default -> throw new IllegalArgumentException(line);
        });
      }
    } catch (Throwable error) {
      error.printStackTrace();
    }
    Runtime.getRuntime().halt(0);
  }

  /** Each thread owns some keys and awaits every send, which is what order takes here. A rate of 0 is no limit. */
  static String send(String topic, int count, int keys, int threads, int rate) throws Exception {
    List<MessageQueue> queues = PRODUCER.fetchPublishMessageQueues(topic);
    long[] nanos = new long[count];
    long start = System.nanoTime();
    inThreads(threads, thread -> {
      for (int round = 0; round * keys < count; round++) {
        for (int key = thread; key < keys && round * keys + key < count; key += threads) {
          int index = round * keys + key;
          if (rate > 0) LockSupport.parkNanos(start + index * 1_000_000_000L / rate - System.nanoTime());
          long before = System.nanoTime();
          check(PRODUCER.send(message(topic, key, round), queues.get(key % queues.size())));
          nanos[index] = System.nanoTime() - before;
        }
      }
    });
    return rate(count, System.nanoTime() - start) + " " + p99Ms(nanos);
  }

  /** Batches of 32 that the caller makes. A thread's keys share a queue, as a batch must. */
  static String sendBatches(String topic, int count, int keys, int threads) throws Exception {
    List<MessageQueue> queues = PRODUCER.fetchPublishMessageQueues(topic);
    long start = System.nanoTime();
    inThreads(threads, thread -> {
      var queue = queues.get(thread % queues.size());
      var batch = new ArrayList<Message>();
      for (int round = 0; round * keys < count; round++) {
        for (int key = thread; key < keys && round * keys + key < count; key += threads) {
          batch.add(message(topic, key, round));
          if (batch.size() < 32) continue;
          check(PRODUCER.send(batch, queue));
          batch = new ArrayList<>();
        }
      }
      if (!batch.isEmpty()) check(PRODUCER.send(batch, queue));
    });
    return rate(count, System.nanoTime() - start) + " 0";
  }

  static String drain(String topic, int count, int keys, int handlerMs) throws Exception {
    var first = new AtomicLong();
    var done = new CompletableFuture<Long>();
    var consumer = consume(topic, count, keys, done, sentAt -> {
      first.compareAndSet(0, System.nanoTime());
      if (handlerMs > 0) LockSupport.parkNanos(handlerMs * 1_000_000L);
    });
    long last = done.get(5, TimeUnit.MINUTES);
    consumer.shutdown();
    return rate(count, last - first.get()) + " 0";
  }

  static String latency(String topic, int count, int keys, int rate) throws Exception {
    long[] nanos = new long[count];
    var index = new AtomicInteger();
    var done = new CompletableFuture<Long>();
    var consumer = consume(topic, count, keys, done, sentAt -> nanos[index.getAndIncrement()] = System.nanoTime() - sentAt);
    // Its first pulls come some time after its locks.
    Thread.sleep(4000);
    String sent = send(topic, count, keys, 100, rate);
    done.get(5, TimeUnit.MINUTES);
    consumer.shutdown();
    return sent.split(" ")[0] + " " + p99Ms(nanos);
  }

  static DefaultMQPushConsumer consume(
      String topic, int count, int keys, CompletableFuture<Long> done, LongConsumer handler) throws Exception {
    var consumer = new DefaultMQPushConsumer("bench-" + GROUPS.incrementAndGet());
    var nextNumbers = new AtomicIntegerArray(keys);
    var handled = new AtomicInteger();
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.subscribe(topic, "*");
    consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
      for (var message : messages) {
        var body = ByteBuffer.wrap(message.getBody());
        handler.accept(body.getLong(8));
        if (body.getInt(4) != nextNumbers.getAndIncrement(body.getInt(0))) {
          done.completeExceptionally(new IllegalStateException("Key " + body.getInt(0) + " is out of order"));
        }
        if (handled.incrementAndGet() == count) done.complete(System.nanoTime());
      }
      return ConsumeOrderlyStatus.SUCCESS;
    });
    consumer.start();
    return consumer;
  }

  static Message message(String topic, int key, int number) {
    var body = ByteBuffer.allocate(BODY_BYTES).putInt(key).putInt(number).putLong(System.nanoTime());
    return new Message(topic, body.array());
  }

  static void check(SendResult result) {
    if (result.getSendStatus() != SendStatus.SEND_OK) throw new IllegalStateException(result.toString());
  }

  static void inThreads(int count, Task task) throws Exception {
    var pool = Executors.newFixedThreadPool(count);
    var futures = new ArrayList<Future<?>>();
    for (int index = 0; index < count; index++) {
      int thread = index;
      futures.add(pool.submit(() -> {
        task.run(thread);
        return null;
      }));
    }
    for (var future : futures) future.get();
    pool.shutdown();
  }

  static double rate(int count, long nanos) {
    return count * 1e9 / nanos;
  }

  static double p99Ms(long[] nanos) {
    Arrays.sort(nanos);
    return nanos[(int) (nanos.length * 0.99)] / 1e6;
  }
}

import static java.nio.charset.StandardCharsets.UTF_8;

import com.alibaba.fastjson.JSONObject;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** A transactional producer whose local transactions last until a test ends them: see support/transactor.ts. */
public final class Ledger {
  private record Running(CompletableFuture<LocalTransactionState> decision, Future<SendResult> send) {}

  private static final ExecutorService THREADS = Executors.newCachedThreadPool();
  private static final Map<String, Running> RUNNING = new ConcurrentHashMap<>();
  private static volatile Transactor producer;

  public static void main(String[] args) throws Exception {
    Commands.serve(Ledger::handle);
  }

  private static Object handle(String command, JSONObject arguments) throws Exception {
    String body = arguments.getString("body");
    switch (command) {
      case "start" -> {
        Path folder = Path.of(arguments.getString("ledgerDir"));
        producer = new Transactor("cashiers", message -> lookUp(folder, message));
        producer.start();
        producer.introduce(arguments.getString("topic"));
      }
      case "begin" -> RUNNING.put(body, begin(new Message(arguments.getString("topic"), body.getBytes(UTF_8))));
      case "end" -> {
        Running running = RUNNING.remove(body);
        running.decision().complete(LocalTransactionState.valueOf(arguments.getString("decision")));
        running.send().get();
      }
      default -> throw new IllegalArgumentException("Unknown command " + command);
    }
    return null;
  }

  /** Returns once the half message is acknowledged. */
  private static Running begin(Message message) throws Exception {
    var begun = new CompletableFuture<Void>();
    var decision = new CompletableFuture<LocalTransactionState>();
    Callable<SendResult> send =
        () -> {
          try {
            return producer.send(
                message,
                () -> {
                  begun.complete(null);
                  return decision.join();
                });
          } catch (Exception error) {
            begun.completeExceptionally(error);
            throw error;
          }
        };
    var running = new Running(decision, THREADS.submit(send));
    begun.get();
    return running;
  }

  private static LocalTransactionState lookUp(Path folder, MessageExt message) {
    Path entry = folder.resolve(new String(message.getBody(), UTF_8));
    try {
      return LocalTransactionState.valueOf(Files.readString(entry));
    } catch (IOException | IllegalArgumentException notYetRecorded) {
      return LocalTransactionState.UNKNOW;
    }
  }
}

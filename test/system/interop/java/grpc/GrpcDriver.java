import static java.nio.charset.StandardCharsets.UTF_8;

import com.alibaba.fastjson.JSONObject;
import java.io.Closeable;
import java.time.Duration;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** Java's gRPC clients under a test's control. support/grpc-clients.ts describes each command. */
public final class GrpcDriver {
  private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
  private static final Map<String, Closeable> CLIENTS = new ConcurrentHashMap<>();
  private static final Map<String, CompletableFuture<String>> QUESTIONS = new ConcurrentHashMap<>();
  /** By the consumer's name and the message's id. */
  private static final Map<String, MessageView> RECEIVED = new ConcurrentHashMap<>();

  public static void main(String[] args) throws Exception {
    Commands.serve(GrpcDriver::handle);
  }

  private static Object handle(String command, JSONObject arguments) throws Exception {
    String name = String.valueOf(arguments.getString("name"));
    Closeable client = CLIENTS.get(name);
    MessageView received = RECEIVED.get(name + arguments.getString("id"));
    Duration invisible = Duration.ofMillis(arguments.getLongValue("invisibleMs"));
    switch (command) {
      case "startProducer" ->
          CLIENTS.put(name, PROVIDER.newProducerBuilder()
              .setClientConfiguration(configuration(arguments))
              .setTopics(arguments.getString("topic"))
              .setTransactionChecker(message -> TransactionResolution.valueOf(ask(name, message)))
              .build());
      case "startPushConsumer" ->
          CLIENTS.put(name, PROVIDER.newPushConsumerBuilder()
              .setClientConfiguration(configuration(arguments))
              .setConsumerGroup(arguments.getString("group"))
              .setSubscriptionExpressions(subscriptions(arguments))
              .setMessageListener(
                  message -> ask(name, message).equals("SUCCESS") ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE)
              .build());
      case "startSimpleConsumer" ->
          CLIENTS.put(name, PROVIDER.newSimpleConsumerBuilder()
              .setClientConfiguration(configuration(arguments))
              .setConsumerGroup(arguments.getString("group"))
              .setSubscriptionExpressions(subscriptions(arguments))
              .setAwaitDuration(Duration.ofMillis(arguments.getLongValue("awaitMs")))
              .build());
      case "send" -> {
        return send((Producer) client, arguments);
      }
      case "recall" -> ((Producer) client).recallMessage(arguments.getString("topic"), arguments.getString("handle"));
      case "receive" -> {
        var messages = ((SimpleConsumer) client).receive(arguments.getIntValue("max"), invisible);
        messages.forEach(message -> RECEIVED.put(name + message.getMessageId(), message));
        return messages.stream().map(GrpcDriver::describe).toList();
      }
      case "ack" -> ((SimpleConsumer) client).ack(received);
      case "changeInvisible" -> ((SimpleConsumer) client).changeInvisibleDuration(received, invisible);
      case "answer" -> QUESTIONS.remove(arguments.getString("ticket")).complete(arguments.getString("answer"));
      case "close" -> client.close();
      default -> throw new IllegalArgumentException("Unknown command " + command);
    }
    return null;
  }

  private static ClientConfiguration configuration(JSONObject options) {
    var builder = ClientConfiguration.newBuilder().setEndpoints(options.getString("endpoints"));
    JSONObject credentials = options.getJSONObject("credentials");
    if (credentials != null) {
      builder.setCredentialProvider(
          new StaticSessionCredentialsProvider(credentials.getString("accessKey"), credentials.getString("secretKey")));
    }
    return builder.build();
  }

  private static Map<String, FilterExpression> subscriptions(JSONObject options) {
    var type = options.getBooleanValue("isSql") ? FilterExpressionType.SQL92 : FilterExpressionType.TAG;
    return Map.of(options.getString("topic"), new FilterExpression(options.getString("filter"), type));
  }

  private static JSONObject send(Producer producer, JSONObject plan) throws Exception {
    var builder =
        PROVIDER.newMessageBuilder().setTopic(plan.getString("topic")).setBody(plan.getString("body").getBytes(UTF_8));
    if (plan.containsKey("key")) builder.setMessageGroup(plan.getString("key"));
    if (plan.containsKey("tag")) builder.setTag(plan.getString("tag"));
    if (plan.containsKey("deliverAtMs")) builder.setDeliveryTimestamp(plan.getLongValue("deliverAtMs"));
    plan.getJSONObject("properties").forEach((name, value) -> builder.addProperty(name, (String) value));

    String ending = plan.getString("transaction");
    var transaction = ending == null ? null : producer.beginTransaction();
    var receipt = ending == null ? producer.send(builder.build()) : producer.send(builder.build(), transaction);
    if ("commit".equals(ending)) transaction.commit();
    if ("rollback".equals(ending)) transaction.rollback();
    return new JSONObject()
        .fluentPut("id", receipt.getMessageId().toString())
        .fluentPut("recallHandle", receipt.getRecallHandle());
  }

  private static String ask(String name, MessageView message) {
    String ticket = UUID.randomUUID().toString();
    var answer = new CompletableFuture<String>();
    QUESTIONS.put(ticket, answer);
    Commands.emit(name, Map.of("ticket", ticket, "message", describe(message)));
    return answer.join().toUpperCase();
  }

  private static JSONObject describe(MessageView message) {
    return new JSONObject()
        .fluentPut("id", message.getMessageId().toString())
        .fluentPut("body", UTF_8.decode(message.getBody()).toString())
        .fluentPut("key", message.getMessageGroup().orElse(null))
        .fluentPut("tag", message.getTag().orElse(null))
        .fluentPut("properties", message.getProperties())
        .fluentPut("attempt", message.getDeliveryAttempt());
  }
}

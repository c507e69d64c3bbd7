import static java.nio.charset.StandardCharsets.UTF_8;

import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.JSONObject;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;

/** Stock consumers that fail every message tagged "bad", and hand it back, until they are told to recover. */
@SuppressWarnings("deprecation")
public final class Returns {
  private static final Set<String> RECOVERED = ConcurrentHashMap.newKeySet();

  public static void main(String[] args) throws Exception {
    // The clients' threads would keep the JVM alive, and the test waiting.
    Thread.currentThread()
        .setUncaughtExceptionHandler(
            (thread, error) -> {
              error.printStackTrace();
              Runtime.getRuntime().halt(1);
            });
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      JSONObject request = JSON.parseObject(line);
      JSONObject plan = request.getJSONObject("arguments");
      if (request.getString("command").equals("start")) start(plan);
      else RECOVERED.add(plan.getString("name"));
      System.out.println(JSON.toJSONString(Map.of("id", request.get("id"))));
    }
    Runtime.getRuntime().halt(0);
  }

  private static void start(JSONObject plan) throws Exception {
    String name = plan.getString("name");
    var consumer = new DefaultMQPushConsumer(plan.getString("group"));
    if (plan.containsKey("namespace")) consumer.setNamespace(plan.getString("namespace"));
    consumer.setInstanceName(name);
    consumer.setMqClientApiTimeout(20_000);
    consumer.setPollNameServerInterval(1000);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setMaxReconsumeTimes(1);
    consumer.setSuspendCurrentQueueTimeMillis(50);
    consumer.subscribe(plan.getString("topic"), "*");
    if (plan.getBooleanValue("concurrently")) {
      consumer.registerMessageListener(
          (MessageListenerConcurrently)
              (messages, context) -> {
                context.setDelayLevelWhenNextConsume(1);
                return handle(name, messages.get(0))
                    ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                    : ConsumeConcurrentlyStatus.RECONSUME_LATER;
              });
    } else {
      consumer.registerMessageListener(
          (MessageListenerOrderly)
              (messages, context) ->
                  handle(name, messages.get(0))
                      ? ConsumeOrderlyStatus.SUCCESS
                      : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT);
    }
    consumer.start();
  }

  private static boolean handle(String name, MessageExt message) {
    boolean succeeds = RECOVERED.contains(name) || !"bad".equals(message.getTags());
    var attempt =
        new JSONObject()
            .fluentPut("id", message.getMsgId())
            .fluentPut("topic", message.getTopic())
            .fluentPut("queueId", message.getQueueId())
            .fluentPut("bodyBytes", message.getBody().length)
            .fluentPut("paddingChars", message.getProperties().getOrDefault("padding", "").length())
            .fluentPut("succeeds", succeeds);
    System.out.println(JSON.toJSONString(Map.of("channel", name, "event", attempt)));
    return succeeds;
  }
}

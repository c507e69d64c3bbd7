import com.alibaba.fastjson.JSONObject;
import java.util.ArrayList;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/**
 * The calls that the pages of rocketmq-dashboard 2.1 make, and what each page takes from the answers. The program
 * itself is in no Maven repository.
 */
@SuppressWarnings("deprecation")
final class Dashboard {
  static JSONObject page(JSONObject arguments) throws Exception {
    DefaultMQAdminExt admin = Clients.admin();
    String broker = admin.examineBrokerClusterInfo().getBrokerAddrTable().get("broker-a").selectBrokerAddr();
    String topic = arguments.getString("topic");
    String group = arguments.getString("group");
    return switch (arguments.getString("page")) {
      case "topic" -> topic(admin, broker, topic);
      case "consumer" -> consumer(admin, broker, group);
      case "message" -> message(admin, topic, group, arguments.getString("key"));
      default -> throw new IllegalArgumentException("Unknown page");
    };
  }

  /** Saves the topic's form first. */
  private static JSONObject topic(DefaultMQAdminExt admin, String broker, String topic) throws Exception {
    var form = admin.examineTopicConfig(broker, topic);
    var saved = new TopicConfig(topic, form.getReadQueueNums(), form.getWriteQueueNums(), form.getPerm());
    saved.setAttributes(Map.of("+message.type", "FIFO"));
    admin.createAndUpdateTopicConfig(broker, saved);

    var api = admin.getDefaultMQAdminExtImpl().getMqClientInstance().getMQClientAPIImpl();
    var config = admin.getAllTopicConfig(broker, 10_000).getTopicConfigTable().get(topic);
    var offsets = admin.examineTopicStats(topic).getOffsetTable().values();
    return new JSONObject()
        .fluentPut("isListed", admin.fetchAllTopicList().getTopicList().contains(topic))
        .fluentPut("isSystem", api.getSystemTopicList(10_000).getTopicList().contains(topic))
        .fluentPut("type", config.getAttributes().get("message.type"))
        .fluentPut("queues", admin.examineTopicRouteInfo(topic).getQueueDatas().get(0).getWriteQueueNums())
        .fluentPut("messages", offsets.stream().mapToLong(offset -> offset.getMaxOffset()).sum())
        .fluentPut("groups", admin.queryTopicConsumeByWho(topic).getGroupList());
  }

  /** Saves the group's form unchanged. */
  private static JSONObject consumer(DefaultMQAdminExt admin, String broker, String group) throws Exception {
    var config = admin.getAllSubscriptionGroup(broker, 10_000).getSubscriptionGroupTable().get(group);
    admin.createAndUpdateSubscriptionGroupConfig(broker, config);

    var connection = admin.examineConsumerConnectionInfo(group, broker);
    var holders = new TreeMap<String, String>();
    for (var client : connection.getConnectionSet()) {
      for (var queue : admin.getConsumerRunningInfo(group, client.getClientId(), false).getMqTable().keySet())
        holders.put(queue.getTopic() + " " + queue.getQueueId(), client.getClientId());
    }
    return new JSONObject()
        .fluentPut("isFifo", config.isConsumeMessageOrderly())
        .fluentPut("lag", admin.examineConsumeStats(broker, group, null, 10_000).computeTotalDiff())
        .fluentPut("model", connection.getMessageModel().name())
        .fluentPut("holders", holders);
  }

  /** Lists by time, finds by key, opens that message, and has the group consume it again. */
  private static JSONObject message(DefaultMQAdminExt admin, String topic, String group, String key)
      throws Exception {
    var listed = new ArrayList<String>();
    var reader = Clients.pullConsumer(MixAll.TOOLS_CONSUMER_GROUP);
    Clients.start(reader::start);
    try {
      for (var queue : new TreeSet<>(reader.fetchSubscribeMessageQueues(topic))) {
        var result = reader.pull(queue, "*", reader.searchOffset(queue, 0), 32);
        if (result.getPullStatus() != PullStatus.FOUND) continue;
        result.getMsgFoundList().forEach(message -> listed.add(new String(message.getBody())));
      }
    } finally {
      reader.shutdown();
    }
    String id = admin.queryMessage(topic, key, 64, 0, Long.MAX_VALUE).getMessageList().get(0).getMsgId();
    var message = admin.viewMessage(topic, id);
    String client = admin.examineConsumerConnectionInfo(group).getConnectionSet().iterator().next().getClientId();
    return new JSONObject()
        .fluentPut("listed", listed)
        .fluentPut("opened", new String(message.getBody()))
        .fluentPut("track", admin.messageTrackDetail(message).get(0).getTrackType().name())
        .fluentPut("resent", admin.consumeMessageDirectly(group, client, topic, id).getConsumeResult().name());
  }
}

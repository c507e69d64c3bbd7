import static org.assertj.core.api.Assertions.assertThat;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.common.MixAll;

/**
 * The calls of one round of rocketmq-exporter, for one topic, with the same demands on the answers. The program
 * itself is in no Maven repository.
 */
@SuppressWarnings("deprecation")
final class Exporter {
  private static final String WHOLE_NUMBERS =
      """
      msgPutTotalTodayNow msgPutTotalTodayMorning msgPutTotalYesterdayMorning msgGetTotalTodayNow
      msgGetTotalTodayMorning msgGetTotalYesterdayMorning putMessageTimesTotal putMessageSizeTotal
      putMessageEntireTimeMax getMessageEntireTimeMax bootTimestamp brokerVersion earliestMessageTimeStamp
      commitLogMinOffset commitLogMaxOffset dispatchMaxBuffer dispatchBehindBytes pageCacheLockTimeMills
      startAcceptSendRequestTimeStamp remainTransientStoreBufferNumbs
      sendThreadPoolQueueSize sendThreadPoolQueueCapacity sendThreadPoolQueueHeadWaitTimeMills
      pullThreadPoolQueueSize pullThreadPoolQueueCapacity pullThreadPoolQueueHeadWaitTimeMills
      queryThreadPoolQueueSize queryThreadPoolQueueCapacity queryThreadPoolQueueHeadWaitTimeMills""";
  /** It reads the first word of each. */
  private static final String DECIMALS =
      """
      putTps getMissTps getFoundTps getTotalTps getTransferredTps remainHowManyDataToFlush commitLogDiskRatio
      consumeQueueDiskRatio putMessageAverageSize""";

  /** Any refusal is an exception. */
  static Map<String, Number> collect(Stage stage) throws Exception {
    var admin = Clients.admin();
    var figures = new HashMap<String, Number>();
    var broker = admin.examineBrokerClusterInfo().getBrokerAddrTable().values().iterator().next();
    String address = broker.selectBrokerAddr();

    for (String topic : List.of(stage.topic, MixAll.getRetryTopic(stage.group))) {
      assertThat(admin.fetchAllTopicList().getTopicList()).contains(topic);
      var offsets = admin.examineTopicStats(topic).getOffsetTable().values();
      figures.put(topic, offsets.stream().mapToLong(offset -> offset.getMaxOffset()).sum());
    }
    figures.put("producers", admin.getAllProducerInfo(address).getData().get("producers").size());

    var reader = Clients.pullConsumer(MixAll.TOOLS_CONSUMER_GROUP);
    stage.start(reader::start, reader::shutdown);
    for (String group : admin.queryTopicConsumeByWho(stage.topic).getGroupList()) {
      for (var client : admin.examineConsumerConnectionInfo(group).getConnectionSet()) {
        var status = admin.getConsumerRunningInfo(group, client.getClientId(), false).getStatusTable();
        figures.put("failed", status.get(stage.topic).getConsumeFailedMsgs());
      }
      var progress = admin.examineConsumeStats(group, stage.topic);
      figures.put("lag", progress.computeTotalDiff());
      for (var queue : progress.getOffsetTable().entrySet()) {
        var next = reader.pull(queue.getKey(), "*", queue.getValue().getConsumerOffset(), 1).getMsgFoundList();
        if (next != null) figures.put("oldestUnfinished", next.get(0).getQueueOffset());
      }
      for (String name : List.of("GROUP_GET_NUMS", "GROUP_GET_SIZE", "SNDBCK_PUT_NUMS"))
        figures.put(name, admin.viewBrokerStatsData(address, name, stage.topic + "@" + group).getStatsHour().getSum());
    }
    for (String name : List.of("TOPIC_PUT_NUMS", "TOPIC_PUT_SIZE"))
      figures.put(name, admin.viewBrokerStatsData(address, name, stage.topic).getStatsHour().getSum());
    for (String name : List.of("BROKER_PUT_NUMS", "BROKER_GET_NUMS"))
      figures.put(name, admin.viewBrokerStatsData(address, name, broker.getCluster()).getStatsHour().getSum());

    var table = admin.fetchBrokerRuntimeStats(address).getTable();
    for (String name : WHOLE_NUMBERS.split("\\s+")) figures.put(name, Long.parseLong(table.get(name)));
    for (String name : DECIMALS.split("\\s+")) assertThat(Double.valueOf(table.get(name).split(" ")[0])).isFinite();
    assertThat(table.get("commitLogDirCapacity")).matches("Total : [\\d.]+ GiB, Free : [\\d.]+ GiB\\.");
    assertThat(table.get("putMessageDistributeTime")).matches("(\\[\\S+]:\\d+ ?){13}");
    return figures;
  }
}

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import org.apache.rocketmq.client.consumer.MessageSelector;

/** What ordermq lacks, it refuses by name. */
final class Refusals {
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

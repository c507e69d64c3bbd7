import static org.assertj.core.api.Assertions.assertThat;

/** What ordermq lacks, it refuses by name. */
final class Refusals {
  @Scenario(value = "pop consumption is refused", needsVersion5 = true, ordermqOnly = true)
  static void pop(Stage stage) throws Exception {
    stage.createTopic(1);
    String printed =
        AdminTool.mqadminUnchecked(
            "setConsumeMode -b %s -t %s -g %s -m POP -q 1", AdminTool.brokerAddress(), stage.topic, stage.group);
    assertThat(printed).containsPattern("(?i)DESC: .*\\bpop\\b");
  }
}

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.time.Duration;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.awaitility.Awaitility;

/** Lists and runs the scenarios for stock-clients.test.ts. Most of them only wait, so they share a JVM. */
public final class Suite {
  private static final List<Method> SCENARIOS =
      Stream.of(
              Sends.class,
              Delays.class,
              Recalls.class,
              Transactions.class,
              PushConsumers.class,
              PullConsumers.class,
              SqlFilters.class,
              Retries.class,
              Broadcasts.class,
              Replies.class,
              Traces.class,
              VipChannel.class,
              AdminTool.class,
              Refusals.class)
          .flatMap(group -> Arrays.stream(group.getDeclaredMethods()).sorted(Comparator.comparing(Method::getName)))
          .filter(method -> method.isAnnotationPresent(Scenario.class))
          .toList();

  public static void main(String[] args) throws Exception {
    Awaitility.setDefaultTimeout(Duration.ofSeconds(120));
    Awaitility.setDefaultPollInterval(Duration.ofMillis(250));
    Awaitility.pollInSameThread();
    Awaitility.doNotCatchUncaughtExceptionsByDefault();
    Commands.serve(
        (command, arguments) ->
            switch (command) {
              case "list" -> SCENARIOS.stream().map(Suite::describe).toList();
              case "run" -> run(arguments.getString("id"));
              default -> throw new IllegalArgumentException("Unknown command " + command);
            });
  }

  private static Map<String, Object> describe(Method method) {
    Scenario scenario = method.getAnnotation(Scenario.class);
    return Map.of(
        "id", id(method),
        "title", scenario.value(),
        "needsVersion5", scenario.needsVersion5(),
        "ordermqOnly", scenario.ordermqOnly());
  }

  private static String run(String id) throws Throwable {
    Method method = SCENARIOS.stream().filter(each -> id(each).equals(id)).findAny().orElseThrow();
    try (var stage = new Stage(id + "-" + ProcessHandle.current().pid())) {
      method.invoke(null, stage);
      return "passed";
    } catch (InvocationTargetException failure) {
      throw failure.getCause();
    }
  }

  private static String id(Method method) {
    return method.getDeclaringClass().getName() + "-" + method.getName();
  }
}

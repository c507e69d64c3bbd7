import static java.nio.charset.StandardCharsets.UTF_8;

import com.alibaba.fastjson.JSONObject;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.util.Arrays;
import java.util.List;
import org.apache.rocketmq.tools.command.MQAdminStartup;
import org.apache.rocketmq.tools.command.SubCommand;

/** Runs mqadmin 5's own main method for support/tools.ts, any number of times in one JVM. */
public final class Tools {
  /** The list is protected. */
  private static final class Startup extends MQAdminStartup {
    static List<SubCommand> commands() {
      return SUB_COMMANDS;
    }
  }

  public static void main(String[] args) throws Exception {
    Commands.serve(
        (command, arguments) ->
            switch (command) {
              case "subcommands" -> subcommands();
              case "mqadmin" -> mqadmin(arguments);
              case "dashboard" -> Dashboard.page(arguments);
              default -> throw new IllegalArgumentException("Unknown command " + command);
            });
  }

  private static synchronized List<String> subcommands() {
    Startup.commands().clear();
    MQAdminStartup.initCommand();
    return Startup.commands().stream().map(SubCommand::commandName).toList();
  }

  /** With its work done, a client often waits 3 s for a thread of its own to wake up and end. */
  private static boolean isStuckClosing(Thread run) {
    String stack = Arrays.toString(run.getStackTrace());
    return stack.contains("NettyRemotingClient.shutdown") && stack.contains("Thread.join");
  }

  /** Gives all that it printed. A command that would run for ever is interrupted once it has printed `until`. */
  private static synchronized String mqadmin(JSONObject arguments) throws InterruptedException {
    String[] args = arguments.getJSONArray("args").toArray(new String[0]);
    String until = arguments.getString("until");
    var printed = new ByteArrayOutputStream();
    PrintStream console = System.err;
    System.setOut(new PrintStream(printed, true, UTF_8));
    System.setErr(System.out);
    // Commands keep clients in their fields, and each run of the real program has new ones.
    Startup.commands().clear();
    var run = new Thread(() -> MQAdminStartup.main(args));
    try {
      run.start();
      while (run.isAlive() && (until == null || !printed.toString(UTF_8).contains(until))) {
        run.join(20);
        if (isStuckClosing(run)) run.interrupt();
      }
      return printed.toString(UTF_8);
    } finally {
      run.interrupt();
      run.join();
      System.setOut(console);
      System.setErr(console);
    }
  }
}

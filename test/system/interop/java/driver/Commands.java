import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.JSONObject;
import com.alibaba.fastjson.serializer.SerializerFeature;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.charset.StandardCharsets;
import java.util.Map;

/** The Java end of support/commands.ts: one JSON object a line, in and out. Commands run side by side. */
final class Commands {
  interface Handler {
    Object handle(String command, JSONObject arguments) throws Throwable;
  }

  private static final PrintStream OUT = System.out;

  /** Answers commands until the input ends, then ends the JVM. */
  static void serve(Handler handler) throws IOException {
    System.setOut(System.err);
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      JSONObject request = JSON.parseObject(line);
      new Thread(() -> answer(request, handler)).start();
    }
    Runtime.getRuntime().halt(0);
  }

  /** Reports something that no command asked for. */
  static void emit(String channel, Object event) {
    print(Map.of("channel", channel, "event", event));
  }

  private static void answer(JSONObject request, Handler handler) {
    var reply = new JSONObject().fluentPut("id", request.get("id"));
    try {
      reply.put("result", handler.handle(request.getString("command"), request.getJSONObject("arguments")));
    } catch (Throwable error) {
      var trace = new StringWriter();
      error.printStackTrace(new PrintWriter(trace));
      reply.put("error", trace.toString());
    }
    print(reply);
  }

  private static void print(Object value) {
    // Escapes all but ASCII, so that the console's encoding does not matter.
    OUT.println(
        JSON.toJSONString(
            value, SerializerFeature.BrowserCompatible, SerializerFeature.DisableCircularReferenceDetect));
  }
}

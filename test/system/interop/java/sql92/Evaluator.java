import com.alibaba.fastjson.JSONObject;
import java.io.StringReader;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.filter.FilterFactory;
import org.apache.rocketmq.filter.expression.EvaluationContext;
import org.apache.rocketmq.filter.expression.Expression;
import org.apache.rocketmq.filter.expression.MQFilterException;
import org.apache.rocketmq.filter.parser.SelectorParser;
import org.apache.rocketmq.filter.parser.SelectorParserConstants;
import org.apache.rocketmq.filter.parser.TokenMgrError;

/** RocketMQ's own SQL92, called as its broker calls it, for sql92.test.ts. */
public final class Evaluator {
  public static void main(String[] args) throws Exception {
    Commands.serve((command, arguments) -> judge(arguments));
  }

  private static Map<String, Object> judge(JSONObject request) {
    String text = request.getString("text");
    Expression expression;
    try {
      expression = FilterFactory.INSTANCE.get("SQL92").compile(text);
    } catch (MQFilterException refused) {
      return Map.of();
    }
    List<String> results =
        request.getJSONArray("messages").stream().map(message -> evaluate(expression, (JSONObject) message)).toList();
    return Map.of("results", results, "ignoresRest", ignoresRest(text));
  }

  private static String evaluate(Expression expression, Map<String, Object> properties) {
    try {
      Object result = expression.evaluate(new Message(properties));
      return result == null ? "unknown" : result.toString();
    } catch (Exception error) {
      return "error";
    }
  }

  /** Whether the parser, which accepts this text, stops before its end. A last comment needs the newline. */
  private static boolean ignoresRest(String text) {
    var parser = new SelectorParser(new StringReader(text + "\n"));
    try {
      parser.JmsSelector();
      return parser.getNextToken().kind != SelectorParserConstants.EOF;
    } catch (TokenMgrError notAToken) {
      return true;
    } catch (Exception error) {
      throw new IllegalStateException(text, error);
    }
  }

  private record Message(Map<String, Object> keyValues) implements EvaluationContext {
    @Override
    public Object get(String name) {
      return keyValues.get(name);
    }
  }
}

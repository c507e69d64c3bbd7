import java.io.IOException;
import java.io.OutputStream;
import java.lang.reflect.Field;
import java.net.InetAddress;
import java.util.Arrays;

/** Runs a server's main class so that it listens on loopback alone, and ends with the test that started it. */
public final class Launcher {
  public static void main(String[] args) throws Exception {
    makeLoopbackTheWildcard();
    Thread watcher = new Thread(Launcher::haltAtEndOfInput);
    watcher.setDaemon(true);
    watcher.start();
    Object rest = Arrays.copyOfRange(args, 1, args.length);
    Class.forName(args[0]).getMethod("main", String[].class).invoke(null, rest);
  }

  /** RocketMQ 4 has no setting for the address it binds, and no release has one for the replication port. */
  private static void makeLoopbackTheWildcard() throws ReflectiveOperationException {
    Field impl = InetAddress.class.getDeclaredField("impl");
    impl.setAccessible(true);
    Field wildcard = impl.get(null).getClass().getDeclaredField("anyLocalAddress");
    wildcard.setAccessible(true);
    wildcard.set(impl.get(null), InetAddress.getLoopbackAddress());
  }

  private static void haltAtEndOfInput() {
    try {
      System.in.transferTo(OutputStream.nullOutputStream());
    } catch (IOException e) {
      e.printStackTrace();
    }
    Runtime.getRuntime().halt(1);
  }
}

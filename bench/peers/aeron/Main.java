import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import org.agrona.IoUtil;

/**
 * Runs some of an Aeron Cluster's parts, each given as an argument: a member's id, or "client".
 * Settings are system properties. Package peers describes the lines that drive it, to which this adds:
 *
 * <pre>
 * &gt; settle     &lt; settled       move the agents to the threads they are measured on
 * &gt; compiled   &lt; compiled MS   the time that the JIT has taken so far
 * </pre>
 */
public final class Main {
    private static final long SHARED_MEMORY_NEEDED = 1L << 30;
    private static final File DRIVER_DIR = chooseDriverDir();

    private static volatile Client client;

    public static void main(String[] parts) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        Runtime.getRuntime().addShutdownHook(new Thread(() -> exit(1)));
        Scheduler scheduler = new Scheduler(System.getProperty("bench.threads"), System.getProperty("bench.idle"));
        // Starting blocks, and this thread must be free to notice the parent's end.
        new Thread(() -> start(parts, scheduler), "start").start();

        BufferedReader commands = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = commands.readLine()) != null; ) {
            String[] words = line.split(" ");
            switch (words[0]) {
                case "settle" -> {
                    scheduler.settle();
                    System.out.println("settled");
                }
                case "compiled" -> System.out.println(
                    "compiled " + ManagementFactory.getCompilationMXBean().getTotalCompilationTime());
                case "run" -> client.begin(new Trial(words));
                default -> throw new IllegalArgumentException("unknown command: " + line);
            }
        }
        exit(0);
    }

    private static void start(String[] parts, Scheduler scheduler) {
        for (String part : parts) {
            String driverDir = new File(DRIVER_DIR, part).getPath();
            if (part.equals("client")) {
                client = Client.connect(driverDir, scheduler);
            } else {
                Member.start(Integer.parseInt(part), driverDir, scheduler);
            }
        }
        System.out.println("ready");
    }

    /** Media drivers belong in shared memory, but a container may have only 64 MB of it. */
    private static File chooseDriverDir() {
        File shared = new File(System.getProperty("bench.shm"));
        return shared.getParentFile().getUsableSpace() >= SHARED_MEMORY_NEEDED
            ? shared
            : new File(shared.getName()).getAbsoluteFile();
    }

    /** Any error voids the measurement. */
    static void fail(Throwable error) {
        error.printStackTrace();
        exit(1);
    }

    private static void exit(int status) {
        try {
            IoUtil.delete(DRIVER_DIR, true);
        } finally {
            Runtime.getRuntime().halt(status);
        }
    }
}

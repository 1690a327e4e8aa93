import io.aeron.shadow.org.HdrHistogram.Histogram;
import io.aeron.shadow.org.HdrHistogram.HistogramIterationValue;
import java.util.StringJoiner;
import java.util.concurrent.TimeUnit;

/** The schedule and the books of one measurement, by the same rules as ../raft/trial.go. Times are System.nanoTime. */
final class Trial {
    private static final int MAX_IN_FLIGHT = 1 << 16;
    /** An open loop holds back at this many unanswered messages. The clock of those held back keeps running. */
    private static final int OPEN_LOOP_WINDOW = 16384;
    /** How long after the window an open loop still sends what was due in it. */
    private static final long SEND_GRACE_NS = TimeUnit.MILLISECONDS.toNanos(250);
    private static final long MAX_LATENCY_NS = TimeUnit.HOURS.toNanos(1);

    final int payloadBytes;
    private final boolean closedLoop;
    private final int window;
    private final double intervalNs;
    private final long warmupNs;
    private final long durationNs;
    /** The time from which each unanswered message's latency counts. */
    private final long[] awaited = new long[MAX_IN_FLIGHT];
    private final Histogram latency = new Histogram(MAX_LATENCY_NS, 3);

    private long start;
    private long sent;
    private long received;
    private long messages;

    /** Takes the words of: run BYTES INFLIGHT RATE WARMUP_NS DURATION_NS. */
    Trial(String[] words) {
        payloadBytes = Integer.parseInt(words[1]);
        int inFlight = Integer.parseInt(words[2]);
        closedLoop = inFlight > 0;
        window = closedLoop ? inFlight : OPEN_LOOP_WINDOW;
        intervalNs = closedLoop ? 0 : 1e9 / Long.parseLong(words[3]);
        warmupNs = Long.parseLong(words[4]);
        durationNs = Long.parseLong(words[5]);
    }

    void start() {
        start = System.nanoTime();
    }

    boolean wantsMessage(long now) {
        return sent - received < window && due(sent) <= now - start && !isSendingOver(now - start);
    }

    void onSent(long now) {
        awaited[(int) (sent % MAX_IN_FLIGHT)] = closedLoop ? now - start : due(sent);
        sent++;
    }

    void onReply(long now) {
        long from = awaited[(int) (received++ % MAX_IN_FLIGHT)];
        long at = now - start;
        if (inWindow(at)) {
            messages++;
        }
        if (inWindow(closedLoop ? at : from)) {
            latency.recordValue(Math.min(at - from, MAX_LATENCY_NS));
        }
    }

    boolean isOver(long now) {
        return received == sent && isSendingOver(now - start);
    }

    /** Returns the result as JSON. Messages never sent are charged their wait so far: they are the worst of all. */
    String finish() {
        long at = System.nanoTime() - start;
        for (long n = sent; !closedLoop && due(n) < warmupNs + durationNs; n++) {
            if (inWindow(due(n))) {
                latency.recordValue(Math.min(at - due(n), MAX_LATENCY_NS));
            }
        }
        StringJoiner buckets = new StringJoiner(",", "[", "]");
        for (HistogramIterationValue bucket : latency.recordedValues()) {
            buckets.add("[" + bucket.getValueIteratedTo() + "," + bucket.getCountAtValueIteratedTo() + "]");
        }
        return "{\"messages\":" + messages + ",\"elapsed_ns\":" + durationNs + ",\"latency\":" + buckets + "}";
    }

    private long due(long n) {
        return (long) (n * intervalNs + 0.5);
    }

    private boolean inWindow(long at) {
        return at >= warmupNs && at < warmupNs + durationNs;
    }

    private boolean isSendingOver(long at) {
        long end = warmupNs + durationNs;
        return closedLoop ? at >= end : due(sent) >= end || at >= end + SEND_GRACE_NS;
    }
}

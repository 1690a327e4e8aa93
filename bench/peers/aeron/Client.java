import io.aeron.Publication;
import io.aeron.cluster.client.AeronCluster;
import io.aeron.cluster.client.EgressListener;
import io.aeron.cluster.codecs.EventCode;
import io.aeron.logbuffer.Header;
import java.util.Arrays;
import java.util.SplittableRandom;
import java.util.concurrent.atomic.AtomicReference;
import org.agrona.DirectBuffer;
import org.agrona.concurrent.Agent;
import org.agrona.concurrent.UnsafeBuffer;

/**
 * One cluster session that sends what a trial asks for and checks every reply. A payload is its number and a piece
 * of a random pool chosen by that number.
 */
final class Client implements Agent, EgressListener {
    private static final int POOL_BYTES = 1 << 20;
    private static final int MAX_PAYLOAD_BYTES = 1 << 14;
    /** Messages sent, and replies taken, before other agents get a turn. */
    private static final int BURST = Integer.getInteger("bench.burst");

    private final byte[] pool = new byte[POOL_BYTES + MAX_PAYLOAD_BYTES];
    private final UnsafeBuffer message = new UnsafeBuffer(new byte[MAX_PAYLOAD_BYTES]);
    private final byte[] replyBody = new byte[MAX_PAYLOAD_BYTES];
    private final AtomicReference<Trial> next = new AtomicReference<>();
    private AeronCluster cluster;
    private Trial trial;
    private long sent;
    private long received;
    private long polledAt;

    static Client connect(String driverDir, Scheduler scheduler) {
        Member.startDriver("client", driverDir, scheduler);
        Client client = new Client();
        new SplittableRandom().nextBytes(client.pool);
        client.cluster = AeronCluster.connect(new AeronCluster.Context()
            .aeronDirectoryName(driverDir)
            .egressChannel(AeronCluster.Configuration.egressChannel() + "|endpoint=127.0.0.1:0")
            .egressListener(client)
            .isIngressExclusive(true)
            .idleStrategy(new Scheduler.Waiting())
            .errorHandler(Member::onError));
        scheduler.add("client", client);
        return client;
    }

    /** May be called from any thread. The result is printed. */
    void begin(Trial trial) {
        next.set(trial);
    }

    @Override
    public int doWork() {
        if (trial == null) {
            if (next.get() == null) {
                return cluster.pollEgress();
            }
            trial = next.getAndSet(null);
            trial.start();
        }
        int work = receive() + send();
        if (work == 0 && trial.isOver(System.nanoTime())) {
            System.out.println("result " + trial.finish());
            trial = null;
        }
        return work;
    }

    private int receive() {
        int total = 0;
        // A poll takes at most ten fragments. They share a reading of the clock, taken once the first has arrived.
        for (int polled = 1; polled > 0 && total < BURST; total += polled) {
            polledAt = 0;
            polled = cluster.pollEgress();
        }
        return total;
    }

    private int send() {
        long now = System.nanoTime();
        int bytes = trial.payloadBytes;
        int count = 0;
        while (count < BURST && trial.wantsMessage(now)) {
            message.putLong(0, sent);
            message.putBytes(Long.BYTES, pool, bodyOffset(sent), bytes - Long.BYTES);
            long outcome = cluster.offer(message, 0, bytes);
            if (outcome > 0) {
                trial.onSent(now);
                sent++;
                count++;
            } else if (outcome == Publication.BACK_PRESSURED) {
                break;
            } else if (outcome != Publication.ADMIN_ACTION) {
                throw new IllegalStateException("cannot send: " + Publication.errorString(outcome));
            }
        }
        return count;
    }

    private int bodyOffset(long number) {
        return (int) (number * trial.payloadBytes & (POOL_BYTES - 1));
    }

    @Override
    public void onMessage(long sessionId, long timestamp, DirectBuffer buffer, int offset, int length, Header header) {
        if (received == sent || length != trial.payloadBytes || buffer.getLong(offset) != received) {
            Main.fail(new IllegalStateException(
                "got reply " + buffer.getLong(offset) + " of " + length + " bytes, want " + received + " of " + sent));
        }
        int bytes = length - Long.BYTES;
        int from = bodyOffset(received);
        buffer.getBytes(offset + Long.BYTES, replyBody, 0, bytes);
        if (!Arrays.equals(replyBody, 0, bytes, pool, from, from + bytes)) {
            Main.fail(new IllegalStateException("reply " + received + " differs from its message"));
        }
        if (polledAt == 0) {
            polledAt = System.nanoTime();
        }
        received++;
        trial.onReply(polledAt);
    }

    @Override
    public void onSessionEvent(
        long correlationId, long sessionId, long termId, int leaderId, EventCode code, String detail) {
        if (code == EventCode.CLOSED || code == EventCode.ERROR) {
            Main.fail(new IllegalStateException("the session ended: " + detail));
        }
    }

    @Override
    public void onNewLeader(long sessionId, long termId, int leaderId, String endpoints) {
        Main.fail(new IllegalStateException("there was an election, which can lose messages"));
    }

    @Override
    public String roleName() {
        return "client";
    }
}

import io.aeron.ExclusivePublication;
import io.aeron.Image;
import io.aeron.Publication;
import io.aeron.cluster.codecs.CloseReason;
import io.aeron.cluster.service.ClientSession;
import io.aeron.cluster.service.Cluster;
import io.aeron.cluster.service.ClusteredService;
import io.aeron.logbuffer.Header;
import org.agrona.DirectBuffer;

/** Answers each message with itself. It waits out back pressure, since Aeron would otherwise lose the reply. */
final class EchoService implements ClusteredService {
    private Cluster cluster;

    @Override
    public void onStart(Cluster cluster, Image snapshot) {
        this.cluster = cluster;
    }

    @Override
    public void onSessionMessage(
        ClientSession session, long timestamp, DirectBuffer buffer, int offset, int length, Header header) {
        for (long outcome; (outcome = session.offer(buffer, offset, length)) < 0; ) {
            if (outcome == Publication.BACK_PRESSURED || outcome == Publication.NOT_CONNECTED) {
                cluster.idleStrategy().idle();
            } else if (outcome != Publication.ADMIN_ACTION) {
                throw new IllegalStateException("cannot reply: " + Publication.errorString(outcome));
            }
        }
    }

    @Override
    public void onSessionOpen(ClientSession session, long timestamp) {
    }

    @Override
    public void onSessionClose(ClientSession session, long timestamp, CloseReason reason) {
    }

    @Override
    public void onTimerEvent(long correlationId, long timestamp) {
    }

    @Override
    public void onTakeSnapshot(ExclusivePublication snapshot) {
    }

    @Override
    public void onRoleChange(Cluster.Role role) {
    }

    @Override
    public void onTerminate(Cluster cluster) {
    }
}

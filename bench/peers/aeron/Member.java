import io.aeron.archive.Archive;
import io.aeron.archive.ArchiveThreadingMode;
import io.aeron.cluster.ConsensusModule;
import io.aeron.cluster.service.ClusteredServiceContainer;
import io.aeron.driver.MediaDriver;
import io.aeron.exceptions.AeronException;
import java.io.File;
import java.util.concurrent.ThreadFactory;
import org.agrona.concurrent.Agent;
import org.agrona.concurrent.AgentRunner;

/** Starts the four components of one cluster member. What is not set here comes from Aeron's system properties. */
final class Member {
    private static final String ANY_LOOPBACK_PORT = "aeron:udp?endpoint=127.0.0.1:0";

    static void start(int id, String driverDir, Scheduler scheduler) {
        File dir = new File("node" + id).getAbsoluteFile();
        File clusterDir = new File(dir, "cluster");
        startDriver(String.valueOf(id), driverDir, scheduler);

        Archive archive = Archive.launch(new Archive.Context()
            .aeronDirectoryName(driverDir)
            .archiveDir(new File(dir, "archive"))
            .controlChannel("aeron:udp?endpoint=" + archiveEndpoint(id))
            .replicationChannel(ANY_LOOPBACK_PORT)
            .threadingMode(ArchiveThreadingMode.INVOKER)
            .errorHandler(Member::onError));
        scheduler.addInPlace("archive." + id, archive.invoker().agent());

        ConsensusModule.launch(new ConsensusModule.Context()
            .aeronDirectoryName(driverDir)
            .clusterDir(clusterDir)
            .clusterMemberId(id)
            .replicationChannel(ANY_LOOPBACK_PORT)
            .idleStrategySupplier(Scheduler.Waiting::new)
            .threadFactory(handTo(scheduler, "consensus." + id))
            .errorHandler(Member::onError));

        ClusteredServiceContainer.launch(new ClusteredServiceContainer.Context()
            .aeronDirectoryName(driverDir)
            .clusterDir(clusterDir)
            .clusteredService(new EchoService())
            .idleStrategySupplier(Scheduler.Waiting::new)
            .threadFactory(handTo(scheduler, "service." + id))
            .errorHandler(Member::onError));
    }

    /** Unless its threading mode is INVOKER, a driver has threads of its own and is no part of the plan. */
    static void startDriver(String part, String driverDir, Scheduler scheduler) {
        MediaDriver driver = MediaDriver.launch(new MediaDriver.Context()
            .aeronDirectoryName(driverDir)
            .errorHandler(Member::onError));
        if (driver.sharedAgentInvoker() != null) {
            scheduler.add("driver." + part, driver.sharedAgentInvoker().agent());
        }
    }

    static void onError(Throwable error) {
        if (error instanceof AeronException aeron && aeron.category() == AeronException.Category.WARN) {
            System.err.println(error);
        } else {
            Main.fail(error);
        }
    }

    /** A service container has no invoker mode, so its agent is taken from the runner that it wants a thread for. */
    private static ThreadFactory handTo(Scheduler scheduler, String name) {
        return runner -> {
            Agent agent = ((AgentRunner) runner).agent();
            scheduler.add(name, agent, agent::onStart);
            return new Thread();
        };
    }

    /** A member is listed as id,ingress,consensus,log,catchup,archive. */
    private static String archiveEndpoint(int id) {
        return ConsensusModule.Configuration.clusterMembers().split("\\|")[id].split(",")[5];
    }
}

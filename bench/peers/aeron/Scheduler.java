import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.locks.LockSupport;
import org.agrona.concurrent.Agent;
import org.agrona.concurrent.BackoffIdleStrategy;
import org.agrona.concurrent.BusySpinIdleStrategy;
import org.agrona.concurrent.IdleStrategy;
import org.agrona.concurrent.SleepingIdleStrategy;
import org.agrona.concurrent.YieldingIdleStrategy;

/**
 * Decides which thread runs which of Aeron's agents. With fewer cores than agents, running several in turn on one
 * thread saves a context switch at every hop. But while a cluster starts they make blocking calls to each other, so
 * they keep apart until {@link #settle}.
 *
 * <p>A plan is threads separated by "/". A thread is the agents that it runs in turn, separated by ",", and may end
 * with "@" and an idle strategy. "archive" means every archive of this process, "archive.0" that of member 0. An
 * agent may come more than once in a thread. If several threads name it, the first gets it.
 *
 * <p>An agent followed by "*" repeats until it has no work. A driver takes one datagram from a socket in a turn, so
 * without this a thread that also syncs would take only one datagram for each sync.
 */
final class Scheduler {
    private static final long STARTING_PAUSE_NS = 500_000;
    private static final int MAX_REPEATS = 256;

    private final List<Worker> workers = new ArrayList<>();
    private final List<Thread> starters = new CopyOnWriteArrayList<>();
    private volatile boolean settled;

    Scheduler(String plan, String defaultIdle) {
        for (String thread : plan.split("/")) {
            String[] agentsAndIdle = thread.split("@");
            String idle = agentsAndIdle.length > 1 ? agentsAndIdle[1] : defaultIdle;
            workers.add(new Worker(agentsAndIdle[0], idleStrategy(idle)));
        }
    }

    /** Puts an agent on its planned thread at once: an archive refuses to change threads. */
    void addInPlace(String name, Agent agent) {
        workerFor(name).adopt(new Duty(name, agent));
    }

    /** Gives an agent a thread of its own, which runs {@code first} and then the agent until {@link #settle}. */
    void add(String name, Agent agent, Runnable first) {
        Worker worker = workerFor(name);
        Duty duty = new Duty(name, agent);
        Thread starter = new Thread(() -> {
            first.run();
            while (!settled) {
                if (duty.turn() == 0) {
                    LockSupport.parkNanos(STARTING_PAUSE_NS);
                }
            }
            worker.adopt(duty);
        }, name);
        starters.add(starter);
        starter.start();
    }

    void add(String name, Agent agent) {
        add(name, agent, () -> { });
    }

    void settle() throws InterruptedException {
        settled = true;
        for (Thread starter : starters) {
            starter.join();
        }
    }

    private Worker workerFor(String name) {
        return workers.stream()
            .filter(worker -> worker.order.stream().anyMatch(pattern -> matches(pattern, name)))
            .findFirst()
            .orElseThrow(() -> new IllegalArgumentException("no thread of the plan runs " + name));
    }

    private static boolean matches(String pattern, String name) {
        String kind = pattern.replace("*", "");
        return name.equals(kind) || name.startsWith(kind + ".");
    }

    /** Reads spin, yield, sleep:NS or backoff:SPINS:YIELDS:MIN_PARK_NS:MAX_PARK_NS. */
    private static IdleStrategy idleStrategy(String text) {
        String[] words = text.split(":");
        return switch (words[0]) {
            case "spin" -> BusySpinIdleStrategy.INSTANCE;
            case "yield" -> YieldingIdleStrategy.INSTANCE;
            case "sleep" -> new SleepingIdleStrategy(Long.parseLong(words[1]));
            case "backoff" -> new BackoffIdleStrategy(
                Long.parseLong(words[1]), Long.parseLong(words[2]), Long.parseLong(words[3]), Long.parseLong(words[4]));
            default -> throw new IllegalArgumentException("unknown idle strategy: " + text);
        };
    }

    private static final class Duty {
        final String name;
        private final Agent agent;
        /** Set during a turn, since an agent that waits runs the rest of its thread. */
        private boolean running;

        Duty(String name, Agent agent) {
            this.name = name;
            this.agent = agent;
        }

        int turn() {
            if (running) {
                return 0;
            }
            running = true;
            try {
                return agent.doWork();
            } catch (Exception error) {
                Member.onError(error);
                return 0;
            } finally {
                running = false;
            }
        }
    }

    private record Step(Duty duty, int maxTurns) {
        int run() {
            int turns = 0;
            while (turns < maxTurns && duty.turn() > 0) {
                turns++;
            }
            return turns;
        }
    }

    private final class Worker extends Thread {
        final List<String> order;
        private final IdleStrategy idle;
        private final List<Duty> adopted = new ArrayList<>();
        private volatile Step[] steps;

        Worker(String agents, IdleStrategy idle) {
            super(agents);
            this.order = List.of(agents.split(","));
            this.idle = idle;
        }

        synchronized void adopt(Duty duty) {
            adopted.add(duty);
            adopted.sort((a, b) -> a.name.compareTo(b.name));
            steps = order.stream()
                .flatMap(pattern -> adopted.stream()
                    .filter(d -> matches(pattern, d.name))
                    .map(d -> new Step(d, pattern.endsWith("*") ? MAX_REPEATS : 1)))
                .toArray(Step[]::new);
            if (adopted.size() == 1) {
                start();
            }
        }

        void cycle() {
            int work = 0;
            for (Step step : steps) {
                work += step.run();
            }
            if (settled) {
                idle.idle(work);
            } else if (work == 0) {
                LockSupport.parkNanos(STARTING_PAUSE_NS);
            }
        }

        @Override
        public void run() {
            while (true) {
                cycle();
            }
        }
    }

    /** For an agent that waits within its turn, perhaps for another agent of the same thread. */
    static final class Waiting implements IdleStrategy {
        @Override
        public void idle(int work) {
            if (work <= 0) {
                idle();
            }
        }

        @Override
        public void idle() {
            if (Thread.currentThread() instanceof Worker worker) {
                worker.cycle();
            } else {
                LockSupport.parkNanos(STARTING_PAUSE_NS);
            }
        }

        @Override
        public void reset() {
        }
    }
}

import io.netty.util.concurrent.DefaultEventExecutor;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Locale;
import java.util.Random;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/** The workloads of workloads.py on the JVM: `Jvm Netty|JDK WORKLOAD`. The last round counts. */
public class Jvm {
    static final int OPERATIONS = 100_000;
    static final long SECOND = 1_000_000_000L;
    static final Runnable JOB = () -> {};

    final Random random = new Random(1);
    final ScheduledExecutorService loop;

    Jvm(String subject) {
        if (subject.equals("Netty")) {
            loop = new DefaultEventExecutor();
        } else {
            ScheduledThreadPoolExecutor jdk = new ScheduledThreadPoolExecutor(1);
            jdk.setRemoveOnCancelPolicy(true);
            loop = jdk;
        }
    }

    interface Work {
        void run() throws Exception;
    }

    Future<?> later(long nanos, Runnable job) {
        return loop.schedule(job, nanos, TimeUnit.NANOSECONDS);
    }

    void onLoop(Runnable work) throws Exception {
        loop.submit(work).get();
    }

    double timed(Work work) throws Exception {
        long start = System.nanoTime();
        work.run();
        onLoop(JOB);
        onLoop(JOB);
        return (System.nanoTime() - start) / (double) OPERATIONS;
    }

    void armIdle(int count) throws Exception {
        onLoop(() -> {
            for (int i = 0; i < count; i++) later(300 * SECOND + random.nextLong(30 * SECOND), JOB);
        });
    }

    double churn(boolean fromThread) throws Exception {
        armIdle(100_000);
        ArrayDeque<Future<?>> timeouts = new ArrayDeque<>();
        for (int i = 0; i < 1000; i++) timeouts.add(later(30 * SECOND, JOB));
        Runnable work = () -> {
            for (int i = 0; i < OPERATIONS; i++) {
                timeouts.poll().cancel(false);
                timeouts.add(later(30 * SECOND, JOB));
            }
        };
        return timed(fromThread ? work::run : () -> onLoop(work));
    }

    double fire() throws Exception {
        long[] delays = random.longs(OPERATIONS, 0, 3_000_000).toArray();
        CountDownLatch finished = new CountDownLatch(1);
        return timed(() -> {
            onLoop(() -> {
                for (long delay : delays) later(delay, JOB);
                later(4_000_000, finished::countDown);
            });
            finished.await();
        });
    }

    double reset() throws Exception {
        Future<?>[] timeouts = new Future<?>[10_000];
        onLoop(() -> Arrays.setAll(timeouts, i -> later(30 * SECOND, JOB)));
        int[] picks = random.ints(OPERATIONS, 0, timeouts.length).toArray();
        return timed(() -> onLoop(() -> {
            for (int i : picks) {
                timeouts[i].cancel(false);
                timeouts[i] = later(30 * SECOND, JOB);
            }
        }));
    }

    double submit() throws Exception {
        ArrayList<Future<?>> futures = new ArrayList<>();
        return timed(() -> {
            for (int i = 0; i < OPERATIONS; i++) futures.add(loop.submit(JOB));
        });
    }

    static long liveHeap() {
        System.gc();
        return Runtime.getRuntime().totalMemory() - Runtime.getRuntime().freeMemory();
    }

    double memory() throws Exception {
        armIdle(1000);
        long before = liveHeap();
        armIdle(1_000_000);
        return (liveHeap() - before) / 1e6;
    }

    void armNext(long[] errors, int i, CountDownLatch finished) {
        long delay = 1_000_000 + random.nextLong(2_000_000);
        long[] deadline = new long[1];
        Runnable fired = () -> {
            errors[i] = System.nanoTime() - deadline[0];
            if (i + 1 < errors.length) armNext(errors, i + 1, finished);
            else finished.countDown();
        };
        deadline[0] = System.nanoTime() + delay;
        later(delay, fired);
    }

    String lateness() throws Exception {
        long[] errors = new long[500];
        CountDownLatch finished = new CountDownLatch(1);
        onLoop(() -> armNext(errors, 0, finished));
        finished.await();
        long[] distances = Arrays.stream(errors).map(Math::abs).sorted().toArray();
        return String.format(Locale.ROOT, "%f, \"p99\": %f, \"early\": %d", distances[250] / 1e3,
                distances[494] / 1e3, Arrays.stream(errors).filter(error -> error < 0).count());
    }

    Object measure(String workload) throws Exception {
        return switch (workload) {
            case "churn" -> churn(false);
            case "churn_thread" -> churn(true);
            case "fire" -> fire();
            case "reset" -> reset();
            case "submit" -> submit();
            case "memory" -> memory();
            case "lateness" -> lateness();
            default -> throw new IllegalArgumentException(workload);
        };
    }

    public static void main(String[] args) throws Exception {
        int rounds = args[1].equals("memory") ? 1 : args[1].equals("lateness") ? 3 : 12;
        Object value = null;
        for (int round = 0; round < rounds; round++) {
            Jvm bench = new Jvm(args[0]);
            System.gc();
            value = bench.measure(args[1]);
            bench.loop.shutdownNow();
        }
        System.out.println("{\"value\": " + value + "}");
        System.exit(0);
    }
}

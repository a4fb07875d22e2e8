import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.netty.util.concurrent.DefaultEventExecutor;
import io.netty.util.concurrent.EventExecutor;
import io.netty.util.concurrent.Future;
import io.netty.util.concurrent.GenericFutureListener;
import io.netty.util.concurrent.Promise;
import io.netty.util.concurrent.ScheduledFuture;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Locale;
import java.util.Random;
import java.util.concurrent.CountDownLatch;
import java.util.function.IntConsumer;

/** The workloads on Netty, under their Python names: `Jvm WORKLOAD`. It warms up first. */
public class Jvm {
    static final int OPERATIONS = 100_000;
    static final int PER_PASS = 1000;
    static final long SECOND = 1_000_000_000L;
    static final Runnable JOB = () -> {};
    static final GenericFutureListener<Future<Object>> CALLBACK = future -> {};

    final Random random = new Random(1);
    final EventExecutor loop = new DefaultEventExecutor();
    long runs;
    Object kept; // so that the JIT cannot leave out an allocation

    interface Work {
        void run() throws Exception;
    }

    long longDelay() {
        return 300 * SECOND + random.nextLong(30 * SECOND);
    }

    long[] longDelays() {
        return random.longs(OPERATIONS, 300 * SECOND, 330 * SECOND).toArray();
    }

    ScheduledFuture<?> later(long nanos, Runnable job) {
        return loop.schedule(job, nanos, NANOSECONDS);
    }

    void inPasses(int count, int size, IntConsumer operation) throws Exception {
        Promise<Void> finished = loop.newPromise();
        loop.execute(new Runnable() {
            int next;

            public void run() {
                try {
                    for (int end = Math.min(next + size, count); next < end; next++) {
                        operation.accept(next);
                    }
                    if (next < count) loop.execute(this);
                    else finished.setSuccess(null);
                } catch (RuntimeException error) {
                    finished.setFailure(error);
                }
            }
        });
        finished.get();
    }

    double timed(int operations, Work work) throws Exception {
        long start = System.nanoTime();
        work.run();
        loop.submit(JOB).get();
        loop.submit(JOB).get();
        return (System.nanoTime() - start) / (double) operations;
    }

    /** The operation of churn, once its idle timers and timeouts are armed. */
    IntConsumer replaceOldest() throws Exception {
        inPasses(100_000, PER_PASS, i -> later(longDelay(), JOB));
        ArrayDeque<Future<?>> timeouts = new ArrayDeque<>();
        inPasses(1000, PER_PASS, i -> timeouts.add(later(longDelay(), JOB)));
        long[] delays = longDelays();
        return i -> {
            timeouts.poll().cancel(false);
            timeouts.add(later(delays[i], JOB));
        };
    }

    double churn(int perPass) throws Exception {
        IntConsumer operation = replaceOldest();
        return timed(OPERATIONS, () -> inPasses(OPERATIONS, perPass, operation));
    }

    double fromThisThread(int operations, IntConsumer operation) throws Exception {
        return timed(operations, () -> {
            for (int i = 0; i < operations; i++) operation.accept(i);
        });
    }

    double fire() throws Exception {
        long longest = 3_000_000;
        long[] delays = random.longs(OPERATIONS, 0, longest).toArray();
        return timed(OPERATIONS, () -> {
            inPasses(OPERATIONS, PER_PASS, i -> later(delays[i], JOB));
            later(longest, JOB).get();
        });
    }

    double reset() throws Exception {
        Future<?>[] timeouts = new Future<?>[10_000];
        inPasses(timeouts.length, PER_PASS, i -> timeouts[i] = later(longDelay(), JOB));
        int[] picks = random.ints(OPERATIONS, 0, timeouts.length).toArray();
        long[] delays = longDelays();
        return timed(OPERATIONS, () -> inPasses(OPERATIONS, PER_PASS, i -> {
            timeouts[picks[i]].cancel(false);
            timeouts[picks[i]] = later(delays[i], JOB);
        }));
    }

    double alwaysDue() throws Exception {
        Runnable count = () -> runs++; // Netty keeps no count of its own
        inPasses(1000, PER_PASS, i -> loop.scheduleAtFixedRate(count, 0, 1000, NANOSECONDS));
        long[] before = loop.submit(() -> new long[] {System.nanoTime(), runs}).get();
        Thread.sleep(80);
        return loop.submit(() -> (System.nanoTime() - before[0]) / (double) (runs - before[1])).get();
    }

    double submit() throws Exception {
        ArrayList<Future<?>> futures = new ArrayList<>();
        return fromThisThread(OPERATIONS, i -> futures.add(loop.submit(JOB)));
    }

    double promise() throws Exception {
        return timed(OPERATIONS, () -> inPasses(OPERATIONS, PER_PASS, i -> {
            Promise<Object> answer = loop.newPromise();
            answer.setSuccess(JOB);
            if (answer.getNow() == JOB) kept = answer;
        }));
    }

    static long liveHeap() {
        System.gc();
        return Runtime.getRuntime().totalMemory() - Runtime.getRuntime().freeMemory();
    }

    double bytesEach(int count, IntConsumer add) throws Exception {
        inPasses(1000, PER_PASS, add);
        long before = liveHeap();
        inPasses(count, PER_PASS, add);
        return (liveHeap() - before) / (double) count;
    }

    void armNext(long[] errors, int i, CountDownLatch finished) {
        long[] deadline = new long[1];
        ScheduledFuture<?> timer = later(1_000_000 + random.nextLong(2_000_000), () -> {
            errors[i] = System.nanoTime() - deadline[0];
            if (i + 1 < errors.length) armNext(errors, i + 1, finished);
            else finished.countDown();
        });
        deadline[0] = System.nanoTime() + timer.getDelay(NANOSECONDS); // the one that it fixed
    }

    String lateness() throws Exception {
        for (int i = 0; i < 3; i++) fire(); // 500 timers are too few to warm up the JIT
        System.gc();
        long[] errors = new long[500];
        CountDownLatch finished = new CountDownLatch(1);
        loop.execute(() -> armNext(errors, 0, finished));
        finished.await();
        long[] distances = Arrays.stream(errors).map(Math::abs).sorted().toArray();
        return String.format(Locale.ROOT, "%f, \"p99\": %f, \"early\": %d", distances[250] / 1e3,
                distances[494] / 1e3, Arrays.stream(errors).filter(error -> error < 0).count());
    }

    double measure(String workload) throws Exception {
        return switch (workload) {
            case "timers.churn" -> churn(PER_PASS);
            case "timers.churn_in_passes" -> churn(10);
            case "timers.churn_from_threads" -> fromThisThread(OPERATIONS, replaceOldest());
            case "timers.fire" -> fire();
            case "timers.reset" -> reset();
            case "periodic.always_due" -> alwaysDue();
            case "futures.submit" -> submit();
            case "futures.submit_with_callback" ->
                fromThisThread(OPERATIONS, i -> loop.submit(JOB).addListener(CALLBACK));
            case "futures.round_trip" ->
                fromThisThread(5000, i -> loop.submit(JOB).syncUninterruptibly());
            case "futures.promise" -> promise();
            case "memory.timers" -> bytesEach(1_000_000, i -> later(longDelay(), JOB));
            case "memory.periodic" -> bytesEach(200_000,
                i -> loop.scheduleAtFixedRate(JOB, longDelay(), 300 * SECOND, NANOSECONDS));
            default -> throw new IllegalArgumentException(workload);
        };
    }

    /** The median of the last five of twelve rounds. */
    static double warm(String workload) throws Exception {
        double[] costs = new double[12];
        for (int round = 0; round < costs.length; round++) {
            Jvm bench = new Jvm();
            System.gc();
            costs[round] = bench.measure(workload);
            bench.loop.shutdownGracefully(0, 0, NANOSECONDS).sync();
        }
        Arrays.sort(costs, 7, 12);
        return costs[9];
    }

    public static void main(String[] args) {
        String workload = args[0];
        try {
            Object value = workload.equals("latency.lateness") ? new Jvm().lateness()
                    : workload.startsWith("memory.") ? new Jvm().measure(workload)
                    : warm(workload);
            System.out.println("{\"value\": " + value + "}");
        } catch (Exception error) {
            error.printStackTrace();
            System.exit(1); // a loop's thread would keep the process alive
        }
        System.exit(0);
    }
}

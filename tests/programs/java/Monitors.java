import java.lang.management.ManagementFactory;
import java.lang.management.ThreadInfo;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;

/** Threads that wait for monitors, or for garbage collections. */
public class Monitors {
    static final Object LEFT = new Object(), RIGHT = new Object(), BELL = new Object();
    static final CountDownLatch BOTH = new CountDownLatch(2);
    static volatile long sum;

    interface Job {
        void run() throws Exception;
    }

    static Thread start(String name, Job job) {
        Thread thread = new Thread(() -> {
            try {
                System.out.println(name + "=" + Files.readSymbolicLink(Path.of("/proc/thread-self")).getFileName());
                job.run();
            } catch (Exception error) {
                throw new RuntimeException(error);
            }
        }, name);
        thread.start();
        return thread;
    }

    static void transfer(Object first, Object second) throws InterruptedException {
        synchronized (first) {
            BOTH.countDown();
            BOTH.await();
            synchronized (second) {
                sum++;
            }
        }
    }

    /** Waits on a monitor for a notification, which is not a wait to enter it. */
    static void listen() throws InterruptedException {
        synchronized (BELL) {
            BELL.wait();
        }
    }

    static boolean isBlockedInTransfer(Thread thread) {
        ThreadInfo info = ManagementFactory.getThreadMXBean().getThreadInfo(thread.getId(), 1);
        return info.getThreadState() == Thread.State.BLOCKED
                && info.getStackTrace()[0].getMethodName().equals("transfer");
    }

    /** Waits until each thread is blocked in `transfer`. Printing and loading classes block too. */
    static void awaitBlocked(Thread... threads) throws InterruptedException {
        for (Thread thread : threads) {
            while (!isBlockedInTransfer(thread)) {
                Thread.sleep(5);
            }
        }
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments[0].equals("deadlock")) {
            start("listener", Monitors::listen);
            awaitBlocked(start("one", () -> transfer(LEFT, RIGHT)), start("other", () -> transfer(RIGHT, LEFT)));
            awaitBlocked(start("behind", () -> transfer(LEFT, RIGHT)));
            System.out.println("ready=1");
            return;
        }
        List<int[]> kept = new ArrayList<>();
        for (int i = 0; i < 500_000; i++) {
            kept.add(new int[2]);
        }
        start("napper", () -> {
            while (true) {
                Thread.sleep(1);
            }
        });
        System.out.println("ready=1");
        System.in.read();
        for (int i = 0; i < 10; i++) {
            System.gc();
            Thread.sleep(5);
        }
        System.out.println("kept=" + kept.size());
    }
}

import java.util.concurrent.CountDownLatch;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadPoolExecutor;

/** A pool of eight, of which two threads take two locks in opposite order. */
public class Pool {
    static final CountDownLatch both = new CountDownLatch(2);

    static Object transfer(Object from, Object to) throws InterruptedException {
        synchronized (from) {
            both.countDown();
            both.await();
            synchronized (to) {
                return to;
            }
        }
    }

    public static void main(String[] arguments) throws Exception {
        var pool = (ThreadPoolExecutor) Executors.newFixedThreadPool(8);
        pool.prestartAllCoreThreads();
        Object first = new Object(), second = new Object();
        pool.submit(() -> transfer(first, second));
        pool.submit(() -> transfer(second, first));
        both.await();
        System.out.println("pool=" + pool.getPoolSize());
        System.in.read();
        System.exit(0);
    }
}

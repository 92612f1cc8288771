import java.io.File;
import java.net.URL;
import java.net.URLClassLoader;
import java.util.Arrays;
import java.util.concurrent.locks.ReentrantLock;

// `block`: leaves threads blocked in each of the ways that Java has, some in compiled code.
// `recompile`: looks for a file again and again, while the code that does so is compiled, thrown
// away and compiled again; and prints the stack that Java itself sees there.
// `unload`: once told to, loads and unloads classes that differ only in their names, and in the
// file that each looks for.
// `spin`: computes in a loop that is inlined into its caller.
// `compile`: runs javac with the other arguments.
// `copy`: copies an array again and again.
// Each then waits for its input to end, except `brief`, which computes for a moment and exits.
public class Shop {
    static final Object held = new Object(), awaited = new Object();
    static final ReentrantLock lock = new ReentrantLock();
    static int sum;

    static native void throughC(Runnable task);

    static void take(Object monitor) {
        synchronized (monitor) {
            sum++;
        }
    }

    static void inner(Object monitor) {
        take(monitor);
    }

    static void outer(Object monitor) {
        inner(monitor);
    }

    static void hot() {
        Object free = new Object();
        for (int round = 20_000; round >= 0; round--)
            outer(new Object[] {held, free}[Integer.signum(round)]);
    }

    static void await() {
        synchronized (awaited) {
            try {
                awaited.wait();
            } catch (InterruptedException ignored) {
            }
        }
    }

    static void block() throws Exception {
        System.loadLibrary("shop");
        Runnable[] tasks = {() -> take(held), Shop::hot, Shop::await, lock::lock, () -> throughC(Shop::await)};
        lock.lock();
        synchronized (held) {
            for (Runnable task : tasks) {
                Thread thread = new Thread(task, "shop");
                thread.setDaemon(true);
                thread.start();
                while (thread.getState() == Thread.State.RUNNABLE)
                    Thread.sleep(10);
            }
            ready();
        }
    }

    static class Basket {
        boolean look(File file, boolean tells) {
            return price(file, tells);
        }
    }

    static class Crate extends Basket {
        @Override
        boolean look(File file, boolean tells) {
            return price(file, tells);
        }
    }

    static boolean price(File file, boolean tells) {
        return tells ? tell(file, new Throwable()) : file.exists();
    }

    static boolean tell(File file, Throwable here) {
        for (StackTraceElement frame : here.getStackTrace())
            System.out.printf("%s %s.%s(%s:%d)%n", file, frame.getClassName(), frame.getMethodName(),
                frame.getFileName(), frame.getLineNumber());
        return false;
    }

    static void rounds(Basket basket, File file) {
        for (int round = 600; round >= 0; round--)
            basket.look(file, round == 0);
    }

    static void recompile() throws Exception {
        rounds(new Basket(), new File("/no/basket"));
        // Loading the subclass invalidates the compiled code that assumed there was none.
        rounds((Basket) Class.forName("Shop$Crate").getDeclaredConstructor().newInstance(), new File("/no/crate"));
        ready();
    }

    public static class Apple implements Runnable {
        public void run() { new File("/no/Apple").exists(); }
    }

    public static class Lemon implements Runnable {
        public void run() { new File("/no/Lemon").exists(); }
    }

    public static class Mango implements Runnable {
        public void run() { new File("/no/Mango").exists(); }
    }

    static void use(String name) throws Exception {
        URL[] places = {Shop.class.getProtectionDomain().getCodeSource().getLocation()};
        try (URLClassLoader loader = new URLClassLoader(places, null)) {
            Runnable task = (Runnable) loader.loadClass(name).getDeclaredConstructor().newInstance();
            for (int round = 0; round < 20; round++)
                task.run();
        }
    }

    static void unload() throws Exception {
        new File("/no/first").exists();
        System.out.println("waiting=1");
        System.in.read();
        for (int round = 0; round <= 30; round++) {
            System.gc();
            use("Shop$" + new String[] {"Apple", "Lemon", "Mango"}[round % 3]);
        }
        ready();
    }

    static long weigh(long weight) {
        for (long item = 0; item < 100_000; item++)
            weight = weight * 31 + (weight >>> 7);
        return weight;
    }

    static long ship(long weight) {
        return weigh(weight) + 1;
    }

    static void spin() throws Exception {
        for (int round = 0; round < 6000; round++)
            sum += ship(sum);
        ready();
    }

    static void copy() throws Exception {
        byte[] from = new byte[1 << 16], to = new byte[1 << 16];
        for (int round = 0; round < 800_000; round++)
            System.arraycopy(from, 0, to, 0, from.length - round % 8);
        ready();
    }

    static void brief() throws Exception {
        for (int round = 0; round < 300; round++)
            sum += ship(sum);
        Thread.sleep(500);
    }

    static void ready() throws Exception {
        System.out.println("pid=" + ProcessHandle.current().pid());
        new File("/no/more").exists();
        System.in.read();
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments[0].equals("block"))
            block();
        else if (arguments[0].equals("recompile"))
            recompile();
        else if (arguments[0].equals("unload"))
            unload();
        else if (arguments[0].equals("spin"))
            spin();
        else if (arguments[0].equals("copy"))
            copy();
        else if (arguments[0].equals("brief"))
            brief();
        else if (com.sun.tools.javac.Main.compile(Arrays.copyOfRange(arguments, 1, arguments.length)) == 0)
            ready();
    }
}

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;

/** A Java server that does what each request's query string says. See docs/incidents.md. */
public class Server {
    /** Live objects, which make each full collection slow. */
    static final List<int[]> KEPT = new ArrayList<>();

    /** Holds the heap's lock while it collects. It stays alive, so that the scorer finds it in /proc. */
    static final ExecutorService COLLECTOR = Executors.newSingleThreadExecutor();

    static final ExecutorService WORKERS = Executors.newFixedThreadPool(2);

    static String threadId() throws IOException {
        return Files.readSymbolicLink(Path.of("/proc/thread-self")).getFileName().toString();
    }

    static String fetch(int port, String target) throws IOException {
        try (Socket upstream = new Socket("127.0.0.1", port)) {
            upstream.getOutputStream().write(("GET " + target + " HTTP/1.0\r\n\r\n").getBytes());
            return new String(upstream.getInputStream().readAllBytes()).split("\r\n\r\n")[1];
        }
    }

    static void pause(long ms) throws InterruptedException {
        Thread.sleep(ms);
    }

    /** Takes short steps, each of which another thread's garbage collections hold up. */
    static void collect(long ms) throws InterruptedException {
        long end = System.nanoTime() + ms * 1_000_000;
        Future<?> collections = COLLECTOR.submit(() -> {
            while (System.nanoTime() < end) {
                System.gc();
            }
        });
        while (!collections.isDone()) {
            Thread.sleep(1);
        }
    }

    static void work(long ms) throws InterruptedException {
        Thread.sleep(ms);
    }

    /** Returns the id of the thread that did the work. */
    static String handOver(long ms) throws InterruptedException, IOException {
        try {
            return WORKERS.submit(() -> {
                work(ms);
                return threadId();
            }).get();
        } catch (ExecutionException error) {
            throw new IOException(error);
        }
    }

    static void holdMonitor(long ms) throws InterruptedException {
        synchronized (KEPT) {
            Thread.sleep(ms);
        }
    }

    static void enter() {
        synchronized (KEPT) {
            KEPT.add(null);
        }
    }

    static String act(String action, long ms) throws InterruptedException, IOException {
        long began = System.nanoTime();
        String worker = "0";
        switch (action) {
            case "work" -> worker = handOver(ms);
            case "pause" -> pause(ms);
            case "collect" -> collect(ms);
            case "holdMonitor" -> holdMonitor(ms);
            case "enter" -> enter();
            case "nothing" -> { }
            default -> throw new IllegalArgumentException(action);
        }
        long micros = (System.nanoTime() - began) / 1000;
        return micros + " " + threadId() + " " + worker;
    }

    static void handle(HttpExchange exchange) throws IOException {
        Map<String, String> query = new HashMap<>();
        for (String pair : exchange.getRequestURI().getQuery().split("&")) {
            query.put(pair.split("=")[0], pair.split("=")[1]);
        }
        String port = query.get(System.getenv("INCIDENT_SERVER"));
        try (exchange) {
            String body = port == null
                ? act(query.get("do"), Long.parseLong(query.get("ms")))
                : fetch(Integer.parseInt(port), exchange.getRequestURI().toString());
            exchange.sendResponseHeaders(200, body.length());
            exchange.getResponseBody().write(body.getBytes());
        } catch (InterruptedException error) {
            throw new IOException(error);
        }
    }

    public static void main(String[] arguments) throws IOException {
        for (int i = 0; i < 2_000_000; i++) {
            KEPT.add(new int[2]);
        }
        int port = Integer.parseInt(System.getenv("PORT"));
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", port), 0);
        server.setExecutor(Executors.newFixedThreadPool(4));
        server.createContext("/", Server::handle);
        server.start();
    }
}

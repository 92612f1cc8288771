// slow_open FIFO: serves one request over TCP. Its handler writes a file without waiting,
// and then waits to open FIFO.
#include "fact.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/stat.h>

static const char REQUEST[] = "GET /report HTTP/1.1\r\n\r\n";
static const char REPLY[] = "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

int main(int argc, char **argv) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0), log = memfd_create("log", 0), server = getpid(), status;
    char bytes[256];
    must(argc == 2 && mkfifo(argv[1], 0600) == 0);
    must(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    must(getsockname(listener, (void *)&address, &(socklen_t){sizeof address}) == 0);
    if (fork() == 0) {
        int client = socket(AF_INET, SOCK_STREAM, 0);
        must(connect(client, (void *)&address, sizeof address) == 0);
        must(write(client, REQUEST, strlen(REQUEST)) > 0);
        await_call(server, SYS_openat);
        must(open(argv[1], O_WRONLY) >= 0 && read(client, bytes, sizeof bytes) > 0);
        return 0;
    }
    int connection = accept(listener, NULL, NULL);
    ssize_t length = read(connection, bytes, sizeof bytes);
    must(length > 0 && write(log, bytes, length) == length);
    must(close(open(argv[1], O_RDONLY)) == 0);
    must(write(connection, REPLY, strlen(REPLY)) > 0);
    must(wait(&status) > 0 && status == 0);
}

// A client and its forked server exchange one slow HTTP request, two requests in one write, and one
// message that is not HTTP.
#include "fact.h"
#include <string.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char buffer[16384];

static void put(int fd, const char *text) {
    must(write(fd, text, strlen(text)) == (ssize_t)strlen(text));
}

static void get(int fd, size_t len) {
    must(recv(fd, buffer, len, MSG_WAITALL) == (ssize_t)len);
}

int main(void) {
    static const char found[] = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";
    static const char absent[] = "HTTP/1.1 404 No\r\nContent-Length: 0\r\n\r\n";
    static const char slow[] = "GET /slow?token=secret HTTP/1.1\r\nHost: shop\r\n\r\n";
    // The second request begins beyond the first page of the write.
    static char both[8192] = "GET /first HTTP/1.1\r\nCookie: ";
    memset(both + strlen(both), 'c', 6000);
    strcat(both, "\r\n\r\nGET /second HTTP/1.1\r\n\r\n");
    int web[2], other[2];
    must(socketpair(AF_UNIX, SOCK_STREAM, 0, web) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, other) == 0);
    pid_t server = fork();
    if (server == 0) {
        get(web[1], strlen(slow));
        nanosleep(&(struct timespec){.tv_nsec = 300000000}, NULL);
        struct iovec parts[] = {{(char *)found, 20}, {(char *)found + 20, strlen(found) - 20}};
        must(writev(web[1], parts, 2) == (ssize_t)strlen(found));
        get(web[1], strlen(both));
        put(web[1], found);
        put(web[1], absent);
        get(other[1], 3);
        put(other[1], "\1\2");
        _exit(0);
    }
    fact("pid", getpid());
    fact("server", server);
    put(web[0], slow);
    get(web[0], strlen(found));
    put(web[0], both);
    get(web[0], strlen(found) + strlen(absent));
    put(other[0], "\7\7\7");
    get(other[0], 2);
    wait(NULL);
}

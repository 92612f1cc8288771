// An HTTP client and its server, which talk TLS over a pair of sockets. Each reply is too large for
// the socket, so the server's writes are cut short and tried again.
// Usage: tls_pair LIBRARY REQUESTS. The library is OpenSSL's or BoringSSL's libssl.
#include "fact.h"
#include <dlfcn.h>
#include <poll.h>
#include <sys/socket.h>

enum { BODY = 100000, TLS_1_2 = 0x303, SET_MODE = 33, SET_MAX_VERSION = 124, PARTIAL_WRITES = 1 };

static void *library;
// Calls one of the library's functions, whose header need not be installed.
#define call(type, name, ...) ((type(*)())dlsym(library, #name))(__VA_ARGS__)

// A shared key spares the test a certificate.
static unsigned servers_key(void *ssl, const char *name, unsigned char *key, unsigned room) {
    (void)ssl, (void)name, (void)room;
    memset(key, 7, 16);
    return 16;
}

static unsigned clients_key(void *ssl, const char *hint, char *name, unsigned name_room,
                            unsigned char *key, unsigned room) {
    snprintf(name, name_room, "test");
    return servers_key(ssl, hint, key, room);
}

static void *begin(int fd, int is_server) {
    void *context = call(void *, SSL_CTX_new, call(void *, TLS_method));
    must(call(int, SSL_CTX_set_cipher_list, context, "PSK-AES128-CBC-SHA"));
    call(void, SSL_CTX_set_psk_server_callback, context, servers_key);
    call(void, SSL_CTX_set_psk_client_callback, context, clients_key);
    if (dlsym(library, "SSL_CTX_set_mode")) {
        call(int, SSL_CTX_set_max_proto_version, context, TLS_1_2);
        call(int, SSL_CTX_set_mode, context, PARTIAL_WRITES);
    } else {
        call(long, SSL_CTX_ctrl, context, SET_MAX_VERSION, (long)TLS_1_2, NULL);
        call(long, SSL_CTX_ctrl, context, SET_MODE, (long)PARTIAL_WRITES, NULL);
    }
    void *ssl = call(void *, SSL_new, context);
    must(call(int, SSL_set_fd, ssl, fd));
    must((is_server ? call(int, SSL_accept, ssl) : call(int, SSL_connect, ssl)) == 1);
    return ssl;
}

static void serve(int fd, int requests, const char *reply, int length) {
    void *ssl = begin(fd, 1);
    must(setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int)) == 0);
    for (char request[256]; requests--;) {
        must(fcntl(fd, F_SETFL, 0) == 0 && call(int, SSL_read, ssl, request, 256) > 0);
        must(fcntl(fd, F_SETFL, O_NONBLOCK) == 0);
        for (int sent = 0; sent < length;) {
            int more = call(int, SSL_write, ssl, reply + sent, length - sent);
            if (more > 0)
                sent += more;
            else
                must(poll(&(struct pollfd){fd, POLLOUT, 0}, 1, -1) == 1);
        }
    }
}

int main(int count, char **words) {
    static char reply[BODY + 64];
    int ends[2], status;
    must(count == 3 && (library = dlopen(words[1], RTLD_NOW)));
    int length = BODY + sprintf(reply, "HTTP/1.1 201 OK\r\nContent-Length: %d\r\n\r\n", BODY);
    must(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    if (fork() == 0) {
        serve(ends[1], atoi(words[2]), reply, length);
        return 0;
    }
    void *ssl = begin(ends[0], 0);
    for (int left = atoi(words[2]); left--;) {
        static const char request[] = "GET /large HTTP/1.1\r\n\r\n";
        must(call(int, SSL_write, ssl, request, (int)sizeof request - 1) > 0);
        for (int got = 0, more; got < length; got += more)
            must((more = call(int, SSL_read, ssl, reply, length - got)) > 0);
    }
    must(wait(&status) > 0 && status == 0);
}

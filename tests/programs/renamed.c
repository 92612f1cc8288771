// Triggers a few tracepoints, and prints the values that their fields should have.
#include "fact.h"
#include <arpa/inet.h>
#include <sys/prctl.h>

int main(void) {
    fact("pid", getpid());
    must(prctl(PR_SET_NAME, "new\033name") == 0);
    pid_t child = fork();
    if (child == 0) execl("/bin/true", "true", NULL);
    must(wait(NULL) == child);
    fact("child", child);

    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    must(bind(server, (void *)&address, length) == 0 && listen(server, 1) == 0);
    must(getsockname(server, (void *)&address, &length) == 0);
    must(connect(client, (void *)&address, length) == 0);
    fact("port", ntohs(address.sin_port));

    for (int each = 0; each < 300; each++) syscall(SYS_fchmod, -7, 0640);
    usleep(20000);
}

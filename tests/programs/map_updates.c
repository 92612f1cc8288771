// Updates an eBPF map in a way that allocates memory. During a map operation the kernel runs no
// program that is attached to a tracepoint's perf event.
#include "fact.h"

#include <linux/bpf.h>

int main(void) {
    static union bpf_attr map = {.map_type = BPF_MAP_TYPE_DEVMAP, .key_size = 4, .value_size = 4, .max_entries = 1};
    int fd = syscall(SYS_bpf, BPF_MAP_CREATE, &map, sizeof map), key = 0, loopback = 1, updates = 100;
    must(fd >= 0);
    union bpf_attr update;
    memset(&update, 0, sizeof update);
    update.map_fd = fd, update.key = (long)&key, update.value = (long)&loopback;
    for (int each = 0; each < updates; each++) must(syscall(SYS_bpf, BPF_MAP_UPDATE_ELEM, &update, sizeof update) == 0);
    fact("updates", updates);
}

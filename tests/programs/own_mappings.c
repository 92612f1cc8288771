// Watches its own mmaps with a perf event that does not ask for build ids, like `perf record`.
// Prints whether the record of a new mapping is flagged as having a build id.
#include "fact.h"
#include <linux/perf_event.h>

int main(void) {
    struct perf_event_attr attr = {
        .size = sizeof attr, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .mmap = 1, .mmap2 = 1};
    long page = sysconf(_SC_PAGESIZE);
    int event = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0), self = open("/proc/self/exe", O_RDONLY);
    char *ring = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_SHARED, event, 0);
    must(ring != MAP_FAILED && mmap(NULL, page, PROT_READ | PROT_EXEC, MAP_PRIVATE, self, 0) != MAP_FAILED);
    struct perf_event_header *record = (void *)(ring + page);
    must(record->type == PERF_RECORD_MMAP2);
    fact("has_build_id", !!(record->misc & PERF_RECORD_MISC_MMAP_BUILD_ID));
}

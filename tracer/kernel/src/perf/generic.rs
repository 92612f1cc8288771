//! The events that have the same name on every machine, numbered as in perf_event_open(2).

use super::{EventSpec, bindings as sys};

/// An event's number and its names, with the usual name first.
type GenericEvent = (u32, &'static [&'static str]);

const HARDWARE: &[GenericEvent] = &[
    (sys::PERF_COUNT_HW_CPU_CYCLES, &["cycles", "cpu-cycles"]),
    (sys::PERF_COUNT_HW_INSTRUCTIONS, &["instructions"]),
    (sys::PERF_COUNT_HW_CACHE_REFERENCES, &["cache-references"]),
    (sys::PERF_COUNT_HW_CACHE_MISSES, &["cache-misses"]),
    (
        sys::PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
        &["branches", "branch-instructions"],
    ),
    (sys::PERF_COUNT_HW_BRANCH_MISSES, &["branch-misses"]),
    (sys::PERF_COUNT_HW_BUS_CYCLES, &["bus-cycles"]),
    (
        sys::PERF_COUNT_HW_STALLED_CYCLES_FRONTEND,
        &["stalled-cycles-frontend", "idle-cycles-frontend"],
    ),
    (
        sys::PERF_COUNT_HW_STALLED_CYCLES_BACKEND,
        &["stalled-cycles-backend", "idle-cycles-backend"],
    ),
    (sys::PERF_COUNT_HW_REF_CPU_CYCLES, &["ref-cycles"]),
];

const SOFTWARE: &[GenericEvent] = &[
    (sys::PERF_COUNT_SW_CPU_CLOCK, &["cpu-clock"]),
    (sys::PERF_COUNT_SW_TASK_CLOCK, &["task-clock"]),
    (sys::PERF_COUNT_SW_PAGE_FAULTS, &["page-faults", "faults"]),
    (
        sys::PERF_COUNT_SW_CONTEXT_SWITCHES,
        &["context-switches", "cs"],
    ),
    (
        sys::PERF_COUNT_SW_CPU_MIGRATIONS,
        &["cpu-migrations", "migrations"],
    ),
    (sys::PERF_COUNT_SW_PAGE_FAULTS_MIN, &["minor-faults"]),
    (sys::PERF_COUNT_SW_PAGE_FAULTS_MAJ, &["major-faults"]),
    (sys::PERF_COUNT_SW_ALIGNMENT_FAULTS, &["alignment-faults"]),
    (sys::PERF_COUNT_SW_EMULATION_FAULTS, &["emulation-faults"]),
    (sys::PERF_COUNT_SW_CGROUP_SWITCHES, &["cgroup-switches"]),
];

const CACHES: &[(u32, &str)] = &[
    (sys::PERF_COUNT_HW_CACHE_L1D, "L1-dcache"),
    (sys::PERF_COUNT_HW_CACHE_L1I, "L1-icache"),
    (sys::PERF_COUNT_HW_CACHE_LL, "LLC"),
    (sys::PERF_COUNT_HW_CACHE_DTLB, "dTLB"),
    (sys::PERF_COUNT_HW_CACHE_ITLB, "iTLB"),
    (sys::PERF_COUNT_HW_CACHE_BPU, "branch"),
    (sys::PERF_COUNT_HW_CACHE_NODE, "node"),
];

/// Each cache operation's number, with the event names for its accesses and its misses.
const OPERATIONS: &[(u32, [&str; 2])] = &[
    (sys::PERF_COUNT_HW_CACHE_OP_READ, ["loads", "load-misses"]),
    (
        sys::PERF_COUNT_HW_CACHE_OP_WRITE,
        ["stores", "store-misses"],
    ),
    (
        sys::PERF_COUNT_HW_CACHE_OP_PREFETCH,
        ["prefetches", "prefetch-misses"],
    ),
];

/// Every generic event under its usual name, with its alternative names.
pub fn all() -> impl Iterator<Item = (EventSpec, &'static [&'static str])> {
    let rows = |kind, rows: &'static [GenericEvent]| {
        rows.iter().map(move |&(config, names)| {
            (EventSpec::new(names[0], kind, config.into()), &names[1..])
        })
    };
    rows(sys::PERF_TYPE_SOFTWARE, SOFTWARE)
        .chain(rows(sys::PERF_TYPE_HARDWARE, HARDWARE))
        .chain(cache_events().map(|spec| (spec, &[][..])))
}

pub fn find(name: &str) -> Option<EventSpec> {
    let is_typed = |known: &str| known.eq_ignore_ascii_case(name);
    all()
        .find(|(spec, others)| is_typed(&spec.name) || others.iter().copied().any(is_typed))
        .map(|(spec, _)| spec)
}

fn cache_events() -> impl Iterator<Item = EventSpec> {
    CACHES.iter().flat_map(|&(cache, cache_name)| {
        OPERATIONS.iter().flat_map(move |&(operation, names)| {
            (0u32..).zip(names).map(move |(missed, name)| {
                let config = cache | operation << 8 | missed << 16;
                let name = format!("{cache_name}-{name}");
                EventSpec::new(&name, sys::PERF_TYPE_HW_CACHE, config.into())
            })
        })
    })
}

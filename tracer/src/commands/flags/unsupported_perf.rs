//! perf's flags and subcommands that rtrace does not support. Each gets an error that names it and
//! says what to use instead.

use rtrace_kernel::launch::Launch;
use rtrace_model::{failure, failure::Failure};

/// Each row has perf's subcommands, the flags, what those do in perf, and what to try instead.
#[rustfmt::skip]
const UNSUPPORTED: &[(&str, &str, &str, &str)] = &[
    ("record top report", "-b -j --branch-any --branch-filter --branch-stack --branch-history --stitch-lbr --total-cycles --cycles-hist", "branch records", "perf itself"),
    ("record", "-S --snapshot --aux-sample", "instruction traces", "perf itself"),
    ("report script annotate", "--itrace --insn-trace --xed --call-trace --call-ret-trace --graph-function --max-blocks", "instruction traces", "perf itself"),
    ("record", "-d -W -I -R --data --weight --phys-data --data-page-size --code-page-size --intr-regs --user-regs --raw-samples --transaction", "extra data in each sample", "--faults or --tracepoints"),
    ("record", "-B -N -z --no-buildid --no-buildid-cache --buildid-all --buildid-mmap --compression-level --kcore", "build ids and compression", "leaving it out: a recording is always compressed, and includes its symbol names"),
    ("record", "-T -P --timestamp --sample-cpu --sample-identifier --timestamp-boundary --running-time", "optional fields of a sample", "leaving it out: every sample has its time, period and CPU"),
    ("record top", "-r --realtime --threads --aio --affinity --no-buffering --mmap-flush --overwrite --num-thread-synthesize --proc-map-timeout --synth --tail-synthesize --no-bpf-event", "how the buffers are read", "leaving it out"),
    ("record", "--switch-output --switch-output-event --switch-max-files --timestamp-filename --max-size", "splitting or limiting the output file", "--timeout"),
    ("record", "-n --stat --per-thread", "event counts", "rtrace stat"),
    ("record", "--switch-events", "context switches", "--sched"),
    ("record stat top", "--all-user --all-kernel --user-callchains --kernel-callchains -K -U --hide_kernel_symbols --hide_user_symbols", "only user mode or only kernel mode", "-e EVENT:u or -e EVENT:k"),
    ("record stat top", "-i --no-inherit", "not following child tasks", "-t TID"),
    ("record stat top", "-G --cgroup --all-cgroups --for-each-cgroup --namespaces --uid", "choosing by cgroup or user", "rtrace record --cgroup PATH"),
    ("record stat", "-D --delay --control", "a delayed start", "-p PID, or --time when reading"),
    ("record stat top", "--filter --exclude-perf --group -g --strict-freq --dry-run --clockid --clang-opt --clang-path", "event filters, groups and settings", "-e '{a,b}', or perf itself"),
    ("stat", "-M -T --metrics --metric-only --metric-no-group --metric-no-merge --topdown --td-level --transaction --smi-cost --iostat", "metrics", "-e with the metric's events, or -d"),
    ("stat", "--no-aggr --per-core --per-die --per-node --per-socket --percore-show-thread --no-merge --hybrid-merge --cputype", "counts per CPU, core, socket or node", "-C CPUS"),
    ("stat", "-j --json-output", "perf's JSON format", "--json"),
    ("stat", "-B -n -S --big-num --no-big-num --null --sync --pre --post --scale --no-scale --table --summary --no-csv-summary --interval-clear --interval-count --log-fd", "output layout and run control", "-x, or --timeout"),
    ("top", "-c -C -t -m -f -s -z --count --cpu --tid --mmap-pages --count-filter --sort --zero --entries --comms --dsos --children --no-children --percent-limit --sym-annotate --show-nr-samples", "choosing rows and samples", "--rows, or record and then report"),
    ("report script annotate diff top", "-k -m --vmlinux --ignore-vmlinux --modules --symfs --prefix --prefix-strip --objdump -M --disassembler-style", "locating and disassembling binaries", "--kallsyms or --debuginfod"),
    ("record", "--vmlinux", "locating the kernel image", "--debuginfod"),
    ("report script", "--guestmodules --guestmount --guestvmlinux --guest-code", "a guest's binaries", "--guest-kallsyms"),
    ("report script annotate diff top", "-S --symbols --symbol -p --parent -x --exclude-other -U --hide-unresolved --ignore-callees --addr-range -C --cpu --socket-filter --switch-on --switch-off --max-stack --stop-bt", "further filters", "--search, --comms or --dsos"),
    ("report script annotate diff top", "-D --dump-raw-trace --dump-unsorted-raw-trace --dump-symtab --stats --tasks --mmaps -I --show-info --debug-mode --disable-order", "dumping the file's raw records", "script --json"),
    ("script", "-g -l -L --script --gen-script --list --Latency --dlfilter --dlarg --list-dlfilters --per-event-dump", "scripts", "--json, and jq or Python"),
    ("script", "-a --all-cpus --ns --reltime --deltatime --inline --no-inline --show-kernel-path --show-bpf-events --show-cgroup-events --show-lost-events --show-mmap-events --show-namespace-events --show-round-events --show-switch-events --show-task-events --show-text-poke-events", "extra fields and events", "--json"),
    ("report annotate diff top", "-F -t -w -T -G -n -l -P -b -c -o --fields --field-separator --column-widths --threads --inverted --hierarchy --group --group-sort-idx --percentage --percent-type --percent-limit --pretty --ns --time-quantum --samples --skip-empty --mem-mode --show-total-period --show-nr-samples --show-cpu-utilization --show-ref-call-graph --print-line --full-paths --asm-raw --source --skip-missing --baseline-only --compute --formula --order --period --stream --tui --gtk --stdio2 --stdio-color", "changing the layout", "--json"),
    ("report script annotate diff top", "--demangle --no-demangle --demangle-kernel --full-source-path --raw-trace --show-on-off-events", "changing how names are printed", "--json"),
    ("record report script annotate diff top stat", "-v -q --verbose --quiet", "more or fewer messages", "leaving it out"),
];

/// perf's subcommands that rtrace lacks, and what to try instead. `rtrace WORD` treats such a word
/// as a program to trace.
#[rustfmt::skip]
const SUBCOMMANDS: [(&str, &str); 7] = [
    ("trace", "rtrace -- CMD, or rtrace -p PID: tracing needs no subcommand"),
    ("sched", "rtrace --sched for each wait, rtrace --why for the totals, or rtrace record --sched"),
    ("probe", "rtrace --func NAME, or rtrace --usdt PROVIDER:NAME; rtrace list PROGRAM lists the names"),
    ("lock", "rtrace --why -p PID, which names locks and their holders"),
    ("kvm", "rtrace --guest -c -p PID for exits, or rtrace record --guest"),
    ("ftrace", "rtrace -e GROUP:NAME"),
    ("help", "rtrace --help"),
];

/// The error for `flag`, if perf's `subcommand` has it and rtrace's does not.
pub fn refuse(subcommand: &str, flag: &str) -> Option<Failure> {
    let has = |list: &str, word| list.split(' ').any(|it| it == word);
    let (.., what, remedy) = UNSUPPORTED
        .iter()
        .find(|(subcommands, flags, ..)| has(subcommands, subcommand) && has(flags, flag))?;
    Some(
        Failure::usage(format!(
            "perf {subcommand}'s {flag} ({what}) is not supported"
        ))
        .remedy(*remedy),
    )
}

/// Adds advice to a "command not found" error, if the command is named like a perf subcommand.
pub fn explain_missing(launch: Option<&Launch>, error: anyhow::Error) -> anyhow::Error {
    let word = launch.and_then(|launch| launch.argv.first());
    match SUBCOMMANDS
        .iter()
        .find(|it| word.is_some_and(|word| word == it.0))
    {
        Some((name, remedy)) if failure::status(&error) == 127 => Failure::not_found(format!(
            "cannot run '{name}': command not found on PATH, and rtrace has no such subcommand"
        ))
        .remedy(*remedy)
        .into(),
        _ => error,
    }
}

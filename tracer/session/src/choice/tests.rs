//! The table of choices. A row gives the flags, the targets and the machine as words.

use super::{Choice::*, NoEngine::*, PerfBeside::*, *};
use rtrace_model::Pid;

fn chosen(words: &str) -> Result<Choice, NoEngine> {
    let auto = |may_attach| EngineChoice::Auto {
        may_attach,
        is_quiet: false,
    };
    let mut needs = EngineNeeds {
        asked: auto(false),
        ..EngineNeeds::default()
    };
    let mut targets = Targets::default();
    let mut machine = MachineAbilities {
        has_ebpf: true,
        samples_read_memory: true,
        may_run_interpreter: false,
        command_gains_privilege: false,
    };
    for word in words.split_whitespace() {
        match word {
            "record" => {
                (needs.only_samples, needs.has_samples, needs.has_stacks) = (true, true, true)
            }
            "top" => {
                (needs.samples_suffice, needs.has_samples, needs.has_stacks) = (true, true, true);
                (needs.asked, needs.ebpf_flag) = (EngineChoice::Ebpf, Some("--sched"));
            }
            "as-strace" => needs.asked = auto(true),
            "--engine=ebpf" => needs.asked = EngineChoice::Ebpf,
            "--engine=ptrace" => needs.asked = EngineChoice::Ptrace,
            "--sched" => needs.ebpf_flag = Some("--sched"),
            "--func" => (needs.ebpf_flag, needs.has_probes) = (Some("--func"), true),
            "--sample" => needs.has_samples = true,
            "--no-stacks" => needs.has_stacks = false,
            "-k" => needs.has_stacks = true,
            "two-events" => needs.perf_flag = Some("a second -e"),
            "tracepoint" => needs.samples_a_tracepoint = true,
            "-p" => targets.pids = vec![Pid(1)],
            "-a" => targets.everything = true,
            "--comm" => targets.names = vec!["nginx".into()],
            "--no-follow" => targets.follow = Follow::Threads,
            "no-ebpf" => machine.has_ebpf = false,
            "unsafe-reads" => machine.samples_read_memory = false,
            "interpreter" => machine.may_run_interpreter = true,
            "set-uid" => machine.command_gains_privilege = true,
            _ => panic!("unknown word {word}"),
        }
    }
    choose(needs, &targets, machine)
}

#[test]
fn the_engine_follows_from_the_needs_the_targets_and_the_machine() {
    let ebpf = |stands_in_for_perf, is_inherited, beside| {
        Ok(Ebpf(EbpfChoice {
            stands_in_for_perf,
            is_inherited,
            beside,
        }))
    };
    let perf = |drops_other_sources| {
        Ok(Perf {
            drops_other_sources,
        })
    };
    let ptrace = |is_fallback| Ok(Ptrace { is_fallback });
    #[rustfmt::skip]
    let table = [
        // A trace uses eBPF where that loads.
        ("", ebpf(false, true, Nothing)),
        ("-p", ebpf(false, false, Nothing)),
        ("-p -k", ebpf(false, false, Mappings)),
        ("--func", ebpf(false, true, Mappings)),
        ("--sample", ebpf(false, true, Mappings)),
        ("--sample set-uid", ebpf(false, false, Nothing)),
        ("--sample two-events", ebpf(false, true, Samples)),
        // Without eBPF, ptrace is the fallback only if it gives the same answer and does not stop a
        // running process without consent.
        ("no-ebpf", ptrace(true)),
        ("no-ebpf --sample", ptrace(true)),
        ("no-ebpf -p", Err(MayNotAttach)),
        ("no-ebpf -p as-strace", ptrace(true)),
        ("no-ebpf --sched", Err(NeedsEbpf("--sched"))),
        ("no-ebpf -a --sched", Err(NeedsEbpf("-a"))),
        ("no-ebpf --engine=ebpf", Err(EbpfFailed)),
        ("--engine=ptrace -p", ptrace(false)),
        ("--engine=ptrace --func", Err(BeyondPtrace("--func"))),
        ("--engine=ptrace --comm", Err(BeyondPtrace("--comm"))),
        ("--engine=ptrace --sample --no-follow", Err(BeyondPtrace("sampling with --no-follow"))),
        // Samples alone need only perf events, unless eBPF does better.
        ("record", perf(false)),
        ("record -a no-ebpf", perf(false)),
        ("record interpreter", ebpf(true, true, Mappings)),
        ("record interpreter -p", ebpf(true, false, Mappings)),
        ("record interpreter set-uid", ebpf(false, false, Mappings)),
        ("record interpreter no-ebpf", perf(false)),
        ("record interpreter unsafe-reads", perf(false)),
        ("record interpreter --no-stacks", perf(false)),
        ("record interpreter two-events", perf(false)),
        ("record interpreter --engine=ptrace", perf(false)),
        ("record tracepoint", ebpf(false, false, Mappings)),
        ("record --comm", ebpf(false, false, Mappings)),
        ("record --comm no-ebpf", Err(NeedsEbpf("--comm"))),
        ("record --comm two-events", Err(BeyondPerf("a second -e"))),
        // Without eBPF, `top` shows only functions instead of failing.
        ("top -p", ebpf(false, false, Mappings)),
        ("top -p no-ebpf", perf(true)),
        ("top --comm no-ebpf", Err(EbpfFailed)),
    ];
    for (words, expected) in table {
        assert_eq!(chosen(words), expected, "{words}");
    }
}

//! The wording for lost events and missing data, shared by all outputs.

use rtrace_analysis::evidence::{Lack, Need};
use rtrace_model::{EventType, LossCause, Lost};

pub const CUT_OFF: &str = "the file is cut off or damaged";

/// Describes a loss, such as `lost 7 syscall events: there was no room for them`.
pub fn describe(Lost { kind, count, cause }: Lost) -> String {
    let (bound, cause) = match cause {
        LossCause::Full => ("", "there was no room for them"),
        LossCause::Skipped => ("up to ", "the kernel skipped our programs"),
        LossCause::Interrupted => ("", "the trace was ended before they were printed"),
        LossCause::RateLimit => ("", "they were over the rate limit"),
        LossCause::Throttled => ("about ", "the kernel throttled sampling"),
        LossCause::Unpaired => ("", "their replies could not be told from others"),
        LossCause::Unprobed => {
            return unknown(kind, "a process ran before its probes were in place");
        }
        LossCause::Uncopied => return unknown(kind, "some bytes on a socket were not copied"),
        LossCause::Unparsed => {
            return unknown(kind, "a connection's requests could not be told apart");
        }
        LossCause::Uring => return unknown(kind, "requests that go through io_uring are not seen"),
        LossCause::Unreadable => return unknown(kind, "ptrace could not read a process's memory"),
        LossCause::Unmatched => return unknown(kind, "some of their tracepoint hits were lost"),
        LossCause::CutOff => return format!("lost the rest: {CUT_OFF}"),
        LossCause::Unfollowed => {
            let cause = "the kernel ends sampling at a set-uid exec";
            return format!("lost track of {}: {cause}", tasks(count));
        }
    };
    format!("lost {bound}{count} {} events: {cause}", kind.name())
}

fn unknown(kind: EventType, cause: &str) -> String {
    format!("lost an unknown number of {} events: {cause}", kind.name())
}

/// A short form of [`describe`], for a trace viewer's timeline.
pub fn label(Lost { kind, count, cause }: Lost) -> String {
    match cause {
        LossCause::Throttled => format!("about {count} {} events lost to throttling", kind.name()),
        LossCause::Unfollowed => format!("{} not followed past a set-uid exec", tasks(count)),
        LossCause::CutOff => CUT_OFF.into(),
        LossCause::Unprobed
        | LossCause::Unreadable
        | LossCause::Unmatched
        | LossCause::Uncopied
        | LossCause::Unparsed
        | LossCause::Uring => {
            format!("some {} events lost", kind.name())
        }
        LossCause::Full
        | LossCause::Skipped
        | LossCause::Interrupted
        | LossCause::RateLimit
        | LossCause::Unpaired => {
            format!("{count} {} events lost", kind.name())
        }
    }
}

/// What the user can change to avoid this kind of loss in the next run, if anything.
pub fn remedy(cause: LossCause) -> Option<&'static str> {
    Some(match cause {
        LossCause::Full => "a larger --buffer, a lower -F, or fewer kinds of event",
        LossCause::Interrupted => "SIGTERM, which waits for all of them",
        LossCause::RateLimit => "a higher --rate-limit",
        LossCause::Throttled => "a lower -F, or a higher kernel.perf_event_max_sample_rate",
        LossCause::Unfollowed => "record as root, naming that program as the command, or with -a",
        LossCause::Uncopied => "a larger -s",
        LossCause::Unreadable => "record as root",
        LossCause::Skipped
        | LossCause::Unpaired
        | LossCause::Unmatched
        | LossCause::CutOff
        | LossCause::Unparsed
        | LossCause::Uring
        | LossCause::Unprobed => {
            return None;
        }
    })
}

pub fn tasks(count: u64) -> String {
    format!("{count} task{}", if count == 1 { "" } else { "s" })
}

/// Lists what a recording lacks, such as `no waits and only some calls`.
pub fn lacks(lacks: &[Lack]) -> String {
    let words = lacks.iter().map(|lack| match lack {
        Lack::Everything(Need::Samples) => "no samples",
        Lack::Everything(Need::Calls) => "no calls",
        Lack::Everything(Need::Signals) => "no signals",
        Lack::Everything(Need::Exits) => "no exits",
        Lack::Everything(Need::Waits) => "no waits",
        Lack::Everything(Need::Faults) => "no faults",
        Lack::SomeCalls => "only some calls",
        Lack::MinorFaults => "no minor faults",
        Lack::MajorFaults => "no major faults",
        Lack::Everything(Need::Probes) => "no tracepoints",
        Lack::Everything(Need::Functions) => "no functions",
        Lack::Everything(Need::VmExits) => "no exits of guests",
        Lack::Everything(Need::Heap) => "no allocations",
        Lack::Everything(Need::Processes) => "no forks or exits",
        Lack::Everything(Need::CommandLines) => "no command lines",
        Lack::Everything(Need::CpuTimes) => "no CPU times",
    });
    Vec::from_iter(words).join(" and ")
}

/// The `record` command that captures everything in `needs`.
pub fn how_to_record(needs: &[Need]) -> String {
    let mut words = vec!["record"];
    for need in needs {
        let flag = match need {
            Need::Samples => "without --no-samples",
            Need::Calls | Need::Signals | Need::Exits => "--syscalls",
            Need::Waits => "--sched",
            Need::Faults => "--faults",
            Need::Probes => "--tracepoints SET",
            Need::Functions => "--func NAME",
            Need::VmExits => "--guest",
            Need::Heap => "--heap",
            Need::Processes | Need::CommandLines | Need::CpuTimes => "--tree",
        };
        if !words.contains(&flag) {
            words.push(flag);
        }
    }
    words.join(" ")
}

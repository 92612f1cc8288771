//! The closing messages of a run that lost events.

use anyhow::Result;

use rtrace_model::{
    LossCause, Lost,
    failure::{Failure, describe, warn},
};

/// One failure for each way in which a run lost data, with its remedy.
pub fn shortfalls(totals: &[Lost], sink_was_slow: bool, to_ask_less: &str) -> Vec<Failure> {
    let total = |cause| {
        let alike = totals.iter().filter(|lost| lost.cause == cause);
        alike.fold(0, |sum: u64, lost| sum.saturating_add(lost.count))
    };
    let (full, interrupted) = (total(LossCause::Full), total(LossCause::Interrupted));
    let dropped = full
        .saturating_add(interrupted)
        .saturating_add(total(LossCause::Skipped));
    let mut missed: Vec<Failure> = Vec::new();
    for &Lost { kind, cause, .. } in totals {
        let count = total(cause);
        let lost = |count, why| Failure::new(format!("{count} events were lost{why}"));
        let gap = |why| {
            Failure::new(format!(
                "an unknown number of {} events were lost: {why}",
                kind.name()
            ))
        };
        let failure = match cause {
            LossCause::Full | LossCause::Interrupted | LossCause::Skipped => match (full, interrupted) {
                (1.., _) if sink_was_slow => lost(dropped, ": they came faster than they could be written")
                    .remedy(format!("a faster output, {to_ask_less}")),
                (1.., _) => lost(dropped, ": a ring buffer filled up before it could be read")
                    .remedy(format!("a larger --buffer, {to_ask_less}")),
                (0, 1..) => lost(dropped, ": the run was interrupted before they were written")
                    .remedy("ending it with one SIGTERM"),
                (0, 0) => lost(dropped, " at most: the kernel skipped rtrace's eBPF programs for them"),
            },
            LossCause::RateLimit => lost(count, "").remedy("a higher --rate-limit, a filter, or -c"),
            LossCause::Throttled => Failure::new(format!(
                "the kernel throttled sampling, and about {count} samples were lost"
            ))
            .remedy("a lower rate, or a higher kernel.perf_event_max_sample_rate"),
            LossCause::Unfollowed => Failure::new(format!(
                "the kernel removes perf events from set-uid and set-gid programs, so {count} of them went unsampled"
            ))
            .remedy("as root, naming that program as the command, or -a"),
            LossCause::Unpaired => Failure::new(format!(
                "{count} requests were lost: their replies could not be told from others"
            )),
            LossCause::Unprobed => gap("a process ran before its probes were in place"),
            LossCause::Uncopied => gap("some bytes on a socket were not copied").remedy("a larger -s"),
            LossCause::Unparsed => gap("a connection's requests could not be told apart"),
            LossCause::Uring => gap("requests that go through io_uring are not seen"),
            LossCause::Unreadable => gap("ptrace could not read a process's memory").remedy("running as root"),
            LossCause::Unmatched => gap("some of their tracepoint hits were lost"),
            LossCause::CutOff => gap("the file is cut off or damaged"),
        };
        // Totals of several kinds of event can share one message.
        if missed
            .iter()
            .all(|it| it.to_string() != failure.to_string())
        {
            missed.push(failure);
        }
    }
    missed
}

/// Prints each shortfall as a warning. With `is_fatal`, returns the last as an error instead.
pub fn tell_shortfalls(mut shortfalls: Vec<Failure>, is_fatal: bool) -> Result<()> {
    let fatal = shortfalls.pop_if(|_| is_fatal);
    shortfalls
        .into_iter()
        .for_each(|it| warn(describe(&it.into())));
    fatal.map_or(Ok(()), |it| Err(it.into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use rtrace_model::EventType;

    #[test]
    fn dropped_events_share_a_message_and_a_gap_has_its_own() {
        let lost = |kind, count, cause| Lost { kind, count, cause };
        let totals = [
            lost(EventType::Syscall, 3, LossCause::Full),
            Lost::gap(EventType::Function, LossCause::Unprobed),
            lost(EventType::Wait, 4, LossCause::Interrupted),
            lost(EventType::Request, 2, LossCause::Unpaired),
        ];
        let said = Vec::from_iter(
            shortfalls(&totals, false, "")
                .iter()
                .map(Failure::to_string),
        );
        assert_eq!(said.len(), 3, "{said:?}");
        assert!(said[0].starts_with("7 events"), "{said:?}");
        assert!(said[1].contains("unknown number of func"), "{said:?}");
        assert!(said[2].starts_with("2 requests"), "{said:?}");
    }
}

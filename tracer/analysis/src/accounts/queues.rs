//! Explains the time for which data lay in the kernel before a thread read it.

use super::{chains, explainer::WaitExplainer, history::Episode};
use rtrace_model::{
    AccountedCause, Nanos, Reason, Relation, Suspect, Task, ThreadActivity, Tid, WaitPurpose,
};

/// A shorter time in a queue is not worth a look at what the reader was doing.
const NOTABLE: Nanos = Nanos(1_000_000);

impl WaitExplainer {
    /// The cause for data that was queued for `time`, mostly from `from` until `reader` took it at `to`.
    /// If the reader was busy for most of that, the cause's chain begins with it.
    pub fn queued(&self, reader: &Task, time: Nanos, (from, to): (Nanos, Nanos)) -> AccountedCause {
        let reason = Reason::due_to(ThreadActivity::Blocked, Suspect::Queue);
        let mut cause = AccountedCause::new(reason, time, 1, WaitPurpose::CurrentWork);
        // Any thread of a runtime such as Go's could have read the data.
        if time < NOTABLE || self.interleaves(reader) {
            return cause;
        }
        let doing = self.mostly(reader.tid, from, to);
        if doing.is_none_or(|it| it.purpose != WaitPurpose::CurrentWork) {
            return cause;
        }
        let wait = Episode {
            other: Some((Relation::Ahead, reader.clone())),
            ..Episode::plain(ThreadActivity::Blocked, from, to)
        };
        let waiter = Task {
            tid: Tid(0),
            ..reader.clone()
        };
        let chain = chains::follow(&self.ties, &self.commands, &waiter, &wait);
        if chain.first().is_some_and(|it| it.meanwhile.is_some()) {
            cause.chains.push((chain, time.min(to - from)));
        }
        cause
    }
}

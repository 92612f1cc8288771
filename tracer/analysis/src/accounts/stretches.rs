//! The stretches of time in which a thread worked on one thing.
//!
//! A stretch ends when the thread returns to its event loop, accepts a connection, or turns to
//! another client. Only what the thread did within one stretch can explain a wait for that thread.

use std::collections::VecDeque;

use super::peers::ConnectionKey;
use rtrace_model::Nanos;

const MOST_KEPT: usize = 8;
/// An event loop has many stretches shorter than this, which would push out those that matter.
const SHORTEST_KEPT: Nanos = Nanos(100_000);

#[derive(Clone, Copy, Default)]
struct Stretch {
    from: Nanos,
    /// The connection whose request the thread read at the start of the stretch.
    served: Option<ConnectionKey>,
}

#[derive(Default)]
pub struct Stretches {
    current: Stretch,
    /// The client whose connection the thread used last, in any stretch.
    last_client: Option<ConnectionKey>,
    /// The thread has written to the connection that it serves, so its next read is a new request.
    has_replied: bool,
    /// Earlier stretches, each with its end.
    earlier: VecDeque<(Stretch, Nanos)>,
}

impl Stretches {
    /// Ends the current stretch at `ended`, and begins one at `from` that serves no known client.
    pub fn restart(&mut self, ended: Nanos, from: Nanos) {
        if ended - self.current.from >= SHORTEST_KEPT {
            self.earlier.truncate(MOST_KEPT - 1);
            self.earlier.push_front((self.current, ended));
        }
        (self.current, self.has_replied) = (Stretch { from, served: None }, false);
    }

    /// Notes a read from a client or a write to one, in a syscall that spans `began` to `ended`.
    /// Returns whether the thread has turned from another client to this one.
    pub fn serve(
        &mut self,
        connection: ConnectionKey,
        is_write: bool,
        (began, ended): (Nanos, Nanos),
    ) -> bool {
        if self.current.served != Some(connection) || self.has_replied && !is_write {
            self.restart(began, ended);
            self.current.served = (!is_write).then_some(connection);
        }
        self.has_replied |= is_write;
        self.last_client.replace(connection) != Some(connection)
    }

    /// The longest part of the time from `from` to `to` that lies in one stretch. `is_wanted`
    /// chooses among the stretches by the connection that each served.
    pub fn longest_within(
        &self,
        (from, to): (Nanos, Nanos),
        is_wanted: impl Fn(Option<ConnectionKey>) -> bool,
    ) -> Option<(Nanos, Nanos)> {
        let all = self.earlier.iter().copied().chain([(self.current, to)]);
        all.filter(|(stretch, _)| is_wanted(stretch.served))
            .map(|(stretch, end)| (stretch.from.max(from), end.min(to)))
            .filter(|(from, to)| from < to)
            .max_by_key(|(from, to)| *to - *from)
    }
}

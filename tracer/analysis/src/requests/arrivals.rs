//! How long each socket's latest data had been in the kernel when it was read.

use crate::{accounts::Generations, sockets::FdOperation};
use rtrace_model::{Event, Kind, Nanos};

const MOST_SOCKETS: usize = 1 << 13;
/// A client that sends its next bytes within this time has been waiting to go on with its handshake.
const ROUND_TRIP: Nanos = Nanos(200_000_000);

#[derive(Default)]
pub struct Arrivals(Generations<u64, Arrival, MOST_SOCKETS>);

#[derive(Clone, Copy, Default)]
struct Arrival {
    latest: Queued,
    /// The connection has been accepted, and has had no request yet.
    is_new: bool,
    /// The waits of the earlier reads on a new connection.
    handshake: Queued,
}

/// Time in the kernel's queues.
#[derive(Clone, Copy, Default)]
pub struct Queued {
    pub time: Nanos,
    /// The start and the end of the longest wait within `time`.
    pub longest: (Nanos, Nanos),
}

impl Queued {
    fn plus(self, other: Self) -> Self {
        let both = [self.longest, other.longest].into_iter();
        Self {
            time: self.time + other.time,
            longest: both
                .max_by_key(|(from, to)| *to - *from)
                .unwrap_or_default(),
        }
    }
}

impl Arrivals {
    #[inline]
    pub fn observe(&mut self, event: &Event<'_>) -> Option<()> {
        let Kind::Syscall(syscall) = event.kind else {
            return None;
        };
        let time = syscall.spent.queued?;
        let is_accept = FdOperation::of(syscall.call.name) == Some(FdOperation::Accept);
        let socket = syscall.call.descriptors().nth(is_accept.into())?.file?;
        let arrival = self.0.entry(socket.stat.inode);
        // The first read shows the wait in the accept queue, if the client had sent anything.
        if is_accept {
            *arrival = Arrival {
                is_new: true,
                ..Arrival::default()
            };
            return Some(());
        }
        let arrived = event.ended - time;
        // Data that was there at the previous read has waited at the same time as that read's.
        let since_read = arrived.0.checked_sub(arrival.latest.longest.1.0);
        arrival.handshake = match since_read {
            Some(gap) if arrival.is_new && gap < ROUND_TRIP.0 => {
                arrival.handshake.plus(arrival.latest)
            }
            Some(_) => Queued::default(),
            None => arrival.handshake,
        };
        arrival.latest = Queued {
            time,
            longest: (arrived, event.ended),
        };
        Some(())
    }

    /// The wait of the data that the read which ended at `read` took from a socket. The first request
    /// on a connection has also waited while its handshake did.
    pub fn take(&mut self, inode: u64, read: Nanos) -> Option<Queued> {
        let arrival = self.0.get_mut(&inode)?;
        arrival.is_new = false;
        let queued = std::mem::take(&mut arrival.handshake).plus(arrival.latest);
        (arrival.latest.longest.1 == read).then_some(queued)
    }
}

//! What a finished syscall did to a connection.

use super::operation::{FdOperation, IoForm, receive_flags};
use rtrace_model::{Call, Descriptor, Fd, OpenFile, RequestRole};

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum SocketAction {
    /// The ends of a socket pair have no role yet: the end that writes first is the client.
    Opened(Option<RequestRole>),
    Moved {
        is_write: bool,
        len: u64,
    },
    /// The other end will send no more.
    Drained,
    /// This end will send no more.
    ShutDown,
    Broken,
    Closed,
}

pub struct SocketUse<'a> {
    pub fd: Fd,
    pub file: OpenFile<'a>,
    pub action: SocketAction,
}

impl SocketUse<'_> {
    pub fn is_udp(&self) -> bool {
        is_udp(&self.file)
    }
}

/// The connections that a syscall used, of which there are two at most.
#[inline]
pub fn socket_uses<'a>(call: &Call<'a>) -> [Option<SocketUse<'a>>; 2] {
    let Some(operation) = FdOperation::of(call.name).filter(|it| it.can_use_socket()) else {
        return [None, None];
    };
    let nth = |index, action: Option<_>| {
        let (action, Descriptor { fd, file }) = (action?, call.descriptors().nth(index)?);
        Some(SocketUse {
            fd,
            file: file.filter(is_connection)?,
            action,
        })
    };
    let has_worked = call.result >= Some(0);
    let opened = |role| has_worked.then_some(SocketAction::Opened(role));
    let moved = |is_write| moved(call, operation, is_write);
    let first = match operation {
        FdOperation::Read(IoForm::Message | IoForm::Batch) => {
            // These flags leave the stream's bytes unread.
            const ASIDE: i32 = libc::MSG_PEEK | libc::MSG_ERRQUEUE | libc::MSG_OOB;
            moved(false).filter(|_| receive_flags(call) & ASIDE == 0)
        }
        FdOperation::Read(_) => moved(false),
        FdOperation::Write(_) | FdOperation::SendFile => moved(true),
        FdOperation::Splice => return [nth(0, moved(false)), nth(1, moved(true))],
        FdOperation::Accept => return [nth(1, opened(Some(RequestRole::Server))), None],
        FdOperation::SocketPair => return [nth(0, opened(None)), nth(1, opened(None))],
        FdOperation::Connect if has_worked || call.result == Some((-libc::EINPROGRESS).into()) => {
            Some(SocketAction::Opened(Some(RequestRole::Client)))
        }
        FdOperation::Shutdown if has_worked => {
            let how = call
                .number_of("how")
                .filter(|it| *it != libc::SHUT_RD as u64);
            how.map(|_| SocketAction::ShutDown)
        }
        FdOperation::Close => Some(SocketAction::Closed),
        _ => None,
    };
    [nth(0, first), None]
}

/// Whether the socket can carry requests.
fn is_connection(file: &OpenFile<'_>) -> bool {
    let kind = file.socket().map(|(ends, _)| i32::from(ends.kind));
    matches!(kind, Some(libc::SOCK_STREAM | libc::SOCK_SEQPACKET)) || is_udp(file)
}

fn is_udp(file: &OpenFile<'_>) -> bool {
    file.socket().is_some_and(|(ends, _)| {
        i32::from(ends.kind) == libc::SOCK_DGRAM
            && matches!(i32::from(ends.family), libc::AF_INET | libc::AF_INET6)
            && i32::from(ends.protocol) == libc::IPPROTO_UDP
    })
}

fn moved(call: &Call<'_>, operation: FdOperation, is_write: bool) -> Option<SocketAction> {
    let is_batch = matches!(
        operation,
        FdOperation::Read(IoForm::Batch) | FdOperation::Write(IoForm::Batch)
    );
    match (call.result?, call.errno().map(|errno| i32::from(errno.0))) {
        (_, Some(libc::ECONNRESET | libc::EPIPE | libc::ETIMEDOUT | libc::ECONNREFUSED)) => {
            Some(SocketAction::Broken)
        }
        (0, _) if !is_write => Some(SocketAction::Drained),
        (..=0, _) => None,
        _ if is_batch => Some(SocketAction::Moved {
            is_write,
            len: call
                .dumps
                .iter()
                .fold(0, |sum, it| it.len.saturating_add(sum)),
        }),
        (len, _) => Some(SocketAction::Moved {
            is_write,
            len: len as u64,
        }),
    }
}

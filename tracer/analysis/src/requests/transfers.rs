//! What a syscall does to a connection.

use super::protocols::Input;
use rtrace_model::{Call, Descriptor, Fd, OpenFile, RequestRole, Value};

const DNS: u16 = 53;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum SocketAction {
    /// With no role, it is one of a pair, and whoever speaks first is the client.
    Opened(Option<RequestRole>),
    Moved {
        is_write: bool,
        len: u64,
    },
    /// The other end will send no more.
    Drained,
    /// This end will not.
    ShutDown,
    Broken,
    Closed,
}

pub struct SocketUse<'a> {
    pub fd: Fd,
    pub file: OpenFile<'a>,
    pub action: SocketAction,
}

/// The calls that [`of`] knows, and those that tell that it may miss some.
pub const CALLS: &str = "read readv preadv2 recv recvfrom recvmsg recvmmsg write writev pwritev2 send sendto sendmsg sendmmsg sendfile \
    sendfile64 splice accept accept4 connect listen socketpair shutdown close io_uring_enter";

pub fn of<'a>(call: &Call<'a>) -> [Option<SocketUse<'a>>; 2] {
    let nth = |index, action: Option<_>| {
        let (action, Descriptor { fd, file }) = (action?, call.descriptors().nth(index)?);
        Some(SocketUse {
            fd,
            file: file.filter(has_one_peer)?,
            action,
        })
    };
    let has_worked = call.result >= Some(0);
    let opened = |role| has_worked.then_some(SocketAction::Opened(role));
    let first = match call.known_as.unwrap_or_default() {
        "read" | "readv" | "preadv2" => moved(call, false),
        "recv" | "recvfrom" | "recvmsg" | "recvmmsg" => {
            let is_aside = number(call, "flags") as i32
                & (libc::MSG_PEEK | libc::MSG_ERRQUEUE | libc::MSG_OOB)
                != 0;
            moved(call, false).filter(|_| !is_aside)
        }
        "write" | "writev" | "pwritev2" | "send" | "sendto" | "sendmsg" | "sendmmsg"
        | "sendfile" | "sendfile64" => moved(call, true),
        "splice" => return [nth(0, moved(call, false)), nth(1, moved(call, true))],
        "accept" | "accept4" => return [nth(1, opened(Some(RequestRole::Server))), None],
        "socketpair" => return [nth(0, opened(None)), nth(1, opened(None))],
        "connect" if has_worked || call.result == Some((-libc::EINPROGRESS).into()) => {
            Some(SocketAction::Opened(Some(RequestRole::Client)))
        }
        "shutdown" if has_worked && number(call, "how") != libc::SHUT_RD as u64 => {
            Some(SocketAction::ShutDown)
        }
        "close" => Some(SocketAction::Closed),
        _ => None,
    };
    [nth(0, first), None]
}

fn number(call: &Call<'_>, key: &str) -> u64 {
    match call
        .args
        .nodes
        .iter()
        .rfind(|node| node.name.key == key)
        .map(|node| node.value)
    {
        Some(Value::Number(number, _)) => number,
        _ => 0,
    }
}

/// Of datagrams only a resolver's are known to go by turns: QUIC's do not.
fn has_one_peer(file: &OpenFile<'_>) -> bool {
    file.socket()
        .is_some_and(|(ends, _)| match i32::from(ends.kind) {
            libc::SOCK_STREAM | libc::SOCK_SEQPACKET => true,
            _ => ends.remote_port == DNS,
        })
}

fn moved(call: &Call<'_>, is_write: bool) -> Option<SocketAction> {
    match (call.result?, call.errno().map(|errno| i32::from(errno.0))) {
        (_, Some(libc::ECONNRESET | libc::EPIPE | libc::ETIMEDOUT | libc::ECONNREFUSED)) => {
            Some(SocketAction::Broken)
        }
        (0, _) if !is_write => Some(SocketAction::Drained),
        (..=0, _) => None,
        // These count messages.
        _ if call.name.ends_with("mmsg") => Some(SocketAction::Moved {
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

/// The first `len` bytes of the call's buffers, which may be fewer than it was given to write.
pub fn inputs<'a>(call: &Call<'a>, mut len: u64) -> Vec<Input<'a>> {
    let mut inputs = Vec::with_capacity(call.dumps.len() + 1);
    for dump in call.dumps {
        let (used, bytes) = (dump.len.min(len), dump.span.of(call.args.data));
        let bytes = &bytes[..(bytes.len() as u64).min(used) as usize];
        inputs.push(Input {
            bytes,
            missing: used - bytes.len() as u64,
        });
        len -= used;
    }
    inputs.push(Input {
        bytes: &[],
        missing: len,
    });
    inputs
}

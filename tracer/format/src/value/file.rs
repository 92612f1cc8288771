//! Describes the file or socket behind a file descriptor, for `-y` and `-yy`.

use std::cell::RefCell;

use libc::{
    AF_INET, AF_INET6, AF_NETLINK, AF_PACKET, AF_UNIX, S_IFBLK, S_IFCHR, S_IFMT, SOCK_RAW,
    SOCK_STREAM,
};
use rtrace_ebpf::piece::Socket;

use super::{
    digits::{self, decimal},
    escape::{self, Hex},
    number::{self, network_address, put},
};
use rtrace_model::{Content, Descriptors, Notation, OpenFile};
use rtrace_syscall::netlink_protocol;

thread_local! {
    static PATH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// Calls `borrow` with the unescaped path of `file`.
pub(crate) fn with_path(file: &OpenFile, borrow: impl FnOnce(&[u8])) {
    PATH.with_borrow_mut(|path| {
        path.clear();
        file.write_path(path);
        borrow(path);
    });
}

/// The kinds of detail that `--decode-fds` leaves out. By default, none.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct OmittedDetails {
    pub path: bool,
    pub socket: bool,
    pub device: bool,
    pub pidfd: bool,
    pub eventfd: bool,
    pub signalfd: bool,
}

/// Appends the `<...>` that follows a descriptor's number, unless all of it is `omitted`.
pub fn text(
    out: &mut Vec<u8>,
    file: &OpenFile,
    descriptors: Descriptors,
    omitted: OmittedDetails,
    hex: Hex,
) {
    let detailed = descriptors == Descriptors::Endpoints;
    let kind = u32::from(file.stat.mode) & S_IFMT;
    let shows_device = detailed && !omitted.device && matches!(kind, S_IFCHR | S_IFBLK);
    let omits_handle = || {
        omitted.pidfd && file.process().is_some()
            || omitted.eventfd && file.counter().is_some()
            || omitted.signalfd && file.signals().is_some()
    };
    out.push(b'<');
    if !(detailed
        && (!omitted.socket && endpoints(out, file, hex) || !omits_handle() && handle(out, file)))
    {
        if omitted.path && !shows_device {
            out.pop();
            return;
        }
        with_path(file, |path| match hex.applies(path) {
            true => escape::text_in_hex(out, path),
            false => escape::text_escaping(out, path, b"<>"),
        });
    }
    if shows_device {
        put(out, if kind == S_IFCHR { "<char " } else { "<block " });
        decimal(out, file.stat.special_device >> 20);
        out.push(b':');
        decimal(out, file.stat.special_device & 0xf_ffff);
        if let Some(terminal) = file.terminal() {
            put(out, " @/dev/pts/");
            decimal(out, terminal);
        }
        out.push(b'>');
    }
    put(out, if file.is_deleted() { ">(deleted)" } else { ">" });
}

/// Appends the details of a pidfd, an eventfd or a signalfd. Returns false for any other file.
pub fn handle(out: &mut Vec<u8>, file: &OpenFile) -> bool {
    if let Some(pid) = file.process() {
        put(out, "pid:");
        decimal(out, pid.0);
    } else if let Some(counter) = file.counter() {
        put(out, "{eventfd-count=");
        digits::hex(out, counter.count);
        put(out, ", eventfd-id=");
        decimal(out, counter.id);
        put(out, ", eventfd-semaphore=");
        decimal(out, u8::from(counter.is_semaphore));
        out.push(b'}');
    } else if let Some(signals) = file.signals() {
        put(out, "signalfd:");
        number::text(out, signals, Notation::SignalSet);
    } else {
        return false;
    }
    true
}

fn protocol(socket: &Socket) -> Option<&'static str> {
    let kind = i32::from(socket.kind);
    let [v4, v6] = match (i32::from(socket.family), i32::from(socket.protocol)) {
        (AF_UNIX, _) => {
            return Some(if kind == SOCK_STREAM {
                "UNIX-STREAM"
            } else {
                "UNIX"
            });
        }
        (AF_NETLINK, _) => return Some("NETLINK"),
        (AF_PACKET, _) => return Some("PACKET"),
        (AF_INET | AF_INET6, _) if kind == SOCK_RAW => ["RAW", "RAWv6"],
        (AF_INET | AF_INET6, protocol) => match protocol {
            libc::IPPROTO_TCP => ["TCP", "TCPv6"],
            libc::IPPROTO_UDP => ["UDP", "UDPv6"],
            libc::IPPROTO_UDPLITE => ["UDPLITE", "UDPLITEv6"],
            libc::IPPROTO_SCTP => ["SCTP", "SCTPv6"],
            libc::IPPROTO_MPTCP => ["MPTCP", "MPTCPv6"],
            libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6 => ["PING", "PINGv6"],
            _ => return None,
        },
        _ => return None,
    };
    Some(if i32::from(socket.family) == AF_INET {
        v4
    } else {
        v6
    })
}

/// Appends a socket's protocol and endpoints. Returns false unless `file` is a socket of a known
/// protocol.
pub fn endpoints(out: &mut Vec<u8>, file: &OpenFile, hex: Hex) -> bool {
    let Some((socket, path)) = file.socket() else {
        return false;
    };
    let Some(protocol) = protocol(&socket) else {
        return false;
    };
    put(out, protocol);
    put(out, ":[");
    match (i32::from(socket.family), netlink_protocol(socket.protocol)) {
        (AF_INET | AF_INET6, _) if socket.local_port != 0 => {
            end(out, &socket, &socket.local, socket.local_port);
            if socket.remote_port != 0 {
                put(out, "->");
                end(out, &socket, &socket.remote, socket.remote_port);
            }
        }
        (AF_NETLINK, Some(name)) if socket.netlink_port != 0 => {
            put(out, name.trim_start_matches("NETLINK_"));
            out.push(b':');
            decimal(out, socket.netlink_port);
        }
        (AF_UNIX, _) => {
            decimal(out, file.stat.inode);
            if socket.peer_inode != 0 {
                put(out, "->");
                decimal(out, socket.peer_inode);
            }
            if let [0, name @ ..] = path {
                put(out, ",@");
                escape::quoted(out, name, hex);
            } else if !path.is_empty() {
                out.push(b',');
                escape::quoted(
                    out,
                    &path[..memchr::memchr(0, path).unwrap_or(path.len())],
                    hex,
                );
            }
        }
        _ => decimal(out, file.stat.inode),
    }
    out.push(b']');
    true
}

fn end(out: &mut Vec<u8>, socket: &Socket, address: &[u8; 16], port: u16) {
    if i32::from(socket.family) == AF_INET {
        network_address(out, &address[..4], Content::Ipv4);
    } else {
        out.push(b'[');
        network_address(out, address, Content::Ipv6);
        out.push(b']');
    }
    out.push(b':');
    decimal(out, port);
}

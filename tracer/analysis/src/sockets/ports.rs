//! Tells the server's end of a connection from the client's by their ports.

use rustc_hash::FxHashSet;

use rtrace_model::{OpenFile, RequestRole};

/// The start of Linux's default range of ports for outgoing connections.
const EPHEMERAL: u16 = 32768;

/// The ports on which the traced programs listen.
#[derive(Default)]
pub struct ListeningPorts {
    /// Ports seen in a finished syscall, or among the descriptors of an epoll instance.
    known: FxHashSet<u16>,
    /// Ports seen in an `accept` that had not returned. Only [`Self::is_server_end`] uses these.
    accepting: FxHashSet<u16>,
}

impl ListeningPorts {
    /// Remembers the port of `file`, if that is a listening TCP socket.
    pub fn add(&mut self, file: &OpenFile<'_>, is_in_progress: bool) {
        let ports = match is_in_progress {
            true => &mut self.accepting,
            false => &mut self.known,
        };
        let addresses = file.addresses().filter(|_| is_listener(file));
        ports.extend(addresses.map(|(local, _)| local.port()));
    }

    /// Guesses whether a socket is listening or was accepted. Every wait on a socket needs an
    /// answer, so unlike [`Self::role`] this never abstains.
    pub fn is_server_end(&self, file: &OpenFile<'_>) -> bool {
        let Some((ends, path)) = file.socket() else {
            return false;
        };
        let (local, remote) = (ends.local_port, ends.remote_port);
        match i32::from(ends.family) {
            libc::AF_UNIX => !path.is_empty(),
            _ => {
                is_listener(file)
                    || self.known.contains(&local)
                    || self.accepting.contains(&local)
                    || local != 0 && local < EPHEMERAL && (remote == 0 || remote >= EPHEMERAL)
            }
        }
    }

    /// Which end of its connection a socket is. Returns `None` if the addresses allow both, since a
    /// wrong role would pair each reply with the next request.
    pub fn role(&self, file: &OpenFile<'_>) -> Option<RequestRole> {
        let (ends, path) = file.socket()?;
        let (local, remote) = (ends.local_port, ends.remote_port);
        if i32::from(ends.family) == libc::AF_UNIX {
            return (!path.is_empty()).then_some(RequestRole::Server);
        }
        let listens = |port| self.known.contains(&port);
        match (
            listens(local),
            listens(remote),
            local < EPHEMERAL,
            remote < EPHEMERAL,
        ) {
            (true, false, ..) | (false, false, true, false) => Some(RequestRole::Server),
            (false, true, ..) | (false, false, false, true) => Some(RequestRole::Client),
            _ => None,
        }
    }
}

/// Whether `file` is a stream socket that is bound and has no peer.
pub fn is_listener(file: &OpenFile<'_>) -> bool {
    file.socket().is_some_and(|(ends, path)| {
        let is_bound = ends.local_port != 0 || !path.is_empty();
        i32::from(ends.kind) == libc::SOCK_STREAM
            && is_bound
            && ends.remote_port == 0
            && ends.peer_inode == 0
    })
}

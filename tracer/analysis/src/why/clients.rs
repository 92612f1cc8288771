//! Which sockets are a server's, and which threads owe a client its answer.

use rustc_hash::{FxHashMap, FxHashSet};

use rtrace_model::{Event, Fact, Finding, Kind, OpenFile, Tid};

/// Where Linux's ports for outgoing connections begin by default.
pub const EPHEMERAL: u16 = 32768;

#[derive(Default)]
pub struct Clients {
    listening: FxHashSet<u16>,
    /// The socket on which each thread last read a request that has no answer yet, and the reverse.
    serving: FxHashMap<Tid, u64>,
    served_by: FxHashMap<u64, Tid>,
}

impl Clients {
    pub fn observe(&mut self, event: &Event<'_>) -> Option<()> {
        let tid = event.task?.tid;
        if let Kind::Fact(Fact::Finding(Finding::Watched { file, .. })) = event.kind {
            let file = OpenFile::parse(file)?;
            return self.listen(&file);
        } else if let Kind::Exit(_) = event.kind {
            return self.served_by.remove(&self.serving.remove(&tid)?).and(None);
        }
        let (Kind::Syscall(syscall) | Kind::Blocked(syscall)) = event.kind else {
            return None;
        };
        let file = syscall.call.descriptors().next()?.file?;
        file.socket()?;
        match syscall.call.known_as? {
            "listen" | "accept" | "accept4" => self.listen(&file),
            "read" | "readv" | "recv" | "recvfrom" | "recvmsg"
                if syscall.call.result > Some(0) && self.is_served(&file) =>
            {
                self.answer(file.stat.inode);
                if let Some(earlier) = self.serving.insert(tid, file.stat.inode) {
                    self.served_by.remove(&earlier);
                }
                self.served_by.insert(file.stat.inode, tid).and(None)
            }
            "write" | "writev" | "send" | "sendto" | "sendmsg" | "sendfile" | "shutdown"
            | "close" => self.answer(file.stat.inode),
            _ => None,
        }
    }

    fn listen(&mut self, file: &OpenFile<'_>) -> Option<()> {
        let (local, _) = file.addresses().filter(|_| is_listener(file))?;
        self.listening.insert(local.port()).then_some(())
    }

    fn answer(&mut self, socket: u64) -> Option<()> {
        self.serving
            .remove(&self.served_by.remove(&socket)?)
            .and(None)
    }

    pub fn is_serving(&self, tid: Tid) -> bool {
        self.serving.contains_key(&tid)
    }

    /// Whether it listens, or was accepted.
    pub fn is_served(&self, file: &OpenFile<'_>) -> bool {
        let Some((ends, path)) = file.socket() else {
            return false;
        };
        let (local, remote) = (ends.local_port, ends.remote_port);
        match i32::from(ends.family) {
            libc::AF_UNIX => !path.is_empty(),
            _ => {
                is_listener(file)
                    || self.listening.contains(&local)
                    || local != 0 && local < EPHEMERAL && (remote == 0 || remote >= EPHEMERAL)
            }
        }
    }
}

pub fn is_listener(file: &OpenFile<'_>) -> bool {
    file.socket().is_some_and(|(ends, path)| {
        let is_bound = ends.local_port != 0 || !path.is_empty();
        i32::from(ends.kind) == libc::SOCK_STREAM
            && is_bound
            && ends.remote_port == 0
            && ends.peer_inode == 0
    })
}

//! Names the file or the peer that a syscall used.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, path::PathBuf};

use crate::{
    rows::{Row, flag},
    texts::{TextId, Texts},
};
use rtrace_analysis::{
    DescriptorUse, PollTarget, PollTargets, descriptor_uses,
    touched::{Direction, Peer, PeerTable},
};
use rtrace_model::{Call, Event, NamedPath, OpenFile, Pid, failure::printable};

/// Further files and peers share one name, so that a walk over a whole disk still fits.
const MOST: usize = 100_000;
const NO_PEER: &str = "(sockets with no known peer)";

#[derive(Default)]
pub struct Objects {
    /// Each is `file` or `peer`, a space and a name.
    pub names: Texts,
    peers: PeerTable,
    polls: PollTargets,
}

impl Objects {
    pub fn observe(&mut self, event: &Event<'_>) {
        self.polls.observe(event);
    }

    /// Sets what the row's call used, and how many bytes it moved. As in `top`, a poll counts for
    /// the descriptor that ended it.
    pub fn fill(&mut self, row: &mut Row, pid: Pid, call: &Call<'_>) {
        let mut naming = Naming {
            names: &mut self.names,
            peers: &mut self.peers,
            call,
        };
        if let Some(PollTarget::File(file)) = self.polls.of(pid, call) {
            row.object = naming.of_open_file(&file);
            return;
        }
        let mut read = 0;
        for (descriptor, used) in call.descriptors().zip(descriptor_uses(call)) {
            let Some(file) = descriptor.file else {
                continue;
            };
            match used {
                DescriptorUse::Base => {}
                DescriptorUse::Other => row.object = naming.of_open_file(&file),
                DescriptorUse::Read => read = naming.of_open_file(&file),
                DescriptorUse::Write => {
                    row.object = naming.of_open_file(&file);
                    row.flags |= flag::WRITES;
                }
            }
        }
        if row.flags & flag::WRITES != 0 {
            row.source = read;
        } else if read != 0 {
            row.object = read;
            row.flags |= flag::READS;
        }
        if row.flags & (flag::READS | flag::WRITES) != 0 {
            row.value = call.result.unwrap_or_default().max(0).unsigned_abs();
        } else if row.object == 0 {
            row.object = naming.of_arguments().unwrap_or_default();
        }
    }
}

struct Naming<'a> {
    names: &'a mut Texts,
    peers: &'a mut PeerTable,
    call: &'a Call<'a>,
}

impl Naming<'_> {
    /// The first path of a call that opened nothing, or the file of `fstatat(fd, "")`.
    fn of_arguments(&mut self) -> Option<TextId> {
        let NamedPath { bytes, base } = self.call.paths().next()?;
        let (base, mut folder) = (base.and_then(|it| it.file), Vec::new());
        match base {
            Some(file) if bytes.is_empty() => return Some(self.of_open_file(&file)),
            Some(file) => file.write_path(&mut folder),
            None => {}
        }
        let path = PathBuf::from(OsStr::from_bytes(&folder)).join(OsStr::from_bytes(bytes));
        let path = PathBuf::from_iter(path.components());
        Some(self.add("file", path.as_os_str().as_bytes()))
    }

    fn of_open_file(&mut self, file: &OpenFile<'_>) -> TextId {
        if file.socket().is_none() {
            let mut path = Vec::new();
            file.write_path(&mut path);
            return self.add("file", &path);
        }
        let name = self.peers.peer_of(self.call, file).map(describe);
        self.add("peer", name.as_deref().unwrap_or(NO_PEER).as_bytes())
    }

    fn add(&mut self, kind: &str, name: &[u8]) -> TextId {
        let name = [kind, &printable(&String::from_utf8_lossy(name))].join(" ");
        let known = self.names.add_within(&name, MOST);
        known.unwrap_or_else(|| self.names.add(&format!("{kind} (other {kind}s)")))
    }
}

fn describe(peer: Peer) -> String {
    let (name, protocol) = (String::from_utf8_lossy(&peer.name), peer.protocol);
    match (peer.direction, peer.local) {
        (Direction::Incoming, Some(local)) => format!("{protocol} from {name} to {local}"),
        (Direction::Incoming, None) => format!("{protocol} clients of {name}"),
        (Direction::Listening, _) => format!("{protocol} listening on {name}"),
        (Direction::Outgoing, _) => format!("{protocol} to {name}"),
        (Direction::Unknown, _) => format!("{protocol} with {name}"),
    }
}

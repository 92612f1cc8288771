//! Names the file or the peer that a syscall used.

use std::{ffi::OsStr, net::SocketAddr, os::unix::ffi::OsStrExt, path::PathBuf};

use crate::{
    rows::{Row, flag},
    texts::{TextId, Texts},
};
use rtrace_analysis::{DescriptorUse, Sockets, descriptor_uses};
use rtrace_model::{Call, Event, NamedPath, OpenFile, failure::printable};

/// Further files and peers share one name, so that a walk over a whole disk still fits.
const MOST: usize = 100_000;

pub struct Objects {
    /// Each is `file` or `peer`, a space and a name.
    pub names: Texts,
    sockets: Sockets,
}

impl Default for Objects {
    fn default() -> Self {
        Self {
            names: Texts::default(),
            sockets: Sockets::new(false),
        }
    }
}

impl Objects {
    pub fn observe(&mut self, event: &Event<'_>) {
        self.sockets.observe(event);
    }

    /// Sets what the row's call used, and how many bytes it moved.
    pub fn fill(&mut self, row: &mut Row, call: &Call<'_>) {
        let mut read = 0;
        for (descriptor, used) in call.descriptors().zip(descriptor_uses(call)) {
            let Some(file) = descriptor.file else {
                continue;
            };
            match used {
                DescriptorUse::Base => {}
                DescriptorUse::Other => row.object = self.of_open_file(&file),
                DescriptorUse::Read => read = self.of_open_file(&file),
                DescriptorUse::Write => {
                    row.object = self.of_open_file(&file);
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
            row.object = self.of_arguments(call).unwrap_or_default();
        }
    }

    /// The first path of a call that opened nothing, or the file of `fstatat(fd, "")`.
    fn of_arguments(&mut self, call: &Call<'_>) -> Option<TextId> {
        let NamedPath { bytes, base } = call.paths().next()?;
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
        let Some((_, path)) = file.socket() else {
            let mut path = Vec::new();
            file.write_path(&mut path);
            return self.add("file", &path);
        };
        let name = match (file.addresses(), path) {
            (Some(ends), _) => peer(ends, self.sockets.is_server_end(file)),
            (None, []) => "(local sockets without a name)".into(),
            (None, [0, name @ ..]) => format!("@{}", String::from_utf8_lossy(name)),
            (None, _) => String::from_utf8_lossy(path).trim_end_matches('\0').into(),
        };
        self.add("peer", name.as_bytes())
    }

    fn add(&mut self, kind: &str, name: &[u8]) -> TextId {
        let name = [kind, &printable(&String::from_utf8_lossy(name))].join(" ");
        let known = self.names.add_within(&name, MOST);
        known.unwrap_or_else(|| self.names.add(&format!("{kind} (other {kind}s)")))
    }
}

/// The client's port is left out, so that all of one client's connections have one name.
fn peer((local, remote): (SocketAddr, SocketAddr), is_server: bool) -> String {
    match (remote.port(), is_server) {
        (0, true) => format!("(listening on {local})"),
        (0, false) => "(sockets that are not connected)".into(),
        (_, true) => format!("{} (client of port {})", remote.ip(), local.port()),
        (_, false) => remote.to_string(),
    }
}

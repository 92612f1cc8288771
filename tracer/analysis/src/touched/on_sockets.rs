//! Applies syscalls on sockets to the table of peers.

use super::{
    addresses::{Address, pending_error},
    calls::{FileCall, lasting_error},
    peers::{Peer, PeerTable, TouchedPeer, protocol},
    usage::{Budget, ErrorCount},
};
use crate::sockets::{FdOperation, IoForm, is_peek};
use rtrace_model::{Call, Errno, OpenFile, Value};

/// One syscall, and the tables that it changes.
pub struct SocketUpdate<'a> {
    pub call: &'a Call<'a>,
    pub table: &'a mut PeerTable,
    pub budget: &'a mut Budget,
    /// Whether the user's filters choose the syscall.
    pub is_chosen: bool,
}

impl SocketUpdate<'_> {
    /// For a call whose first descriptor is `file`, and that moves no data.
    pub fn apply(&mut self, kind: FileCall, file: &OpenFile<'_>) -> Option<()> {
        let (call, error) = (self.call, lasting_error(self.call));
        match kind {
            FileCall::OnDescriptor(FdOperation::Connect) => {
                let peer = self.table.connect(file, &Address::in_call(call)?)?;
                let is_pending = error.is_none() && call.result != Some(0);
                let was_pending = self.table.set_connecting(file, is_pending);
                let is_repeat = error.is_some_and(|it| i32::from(it.0) == libc::EISCONN);
                self.end_connect(
                    &peer,
                    error.filter(|_| !is_repeat),
                    was_pending || is_repeat,
                )
            }
            FileCall::SocketOption => {
                let error = pending_error(call)?;
                let peer = self.table.last_peer(file.stat.inode)?.clone();
                match self.table.set_connecting(file, false) {
                    true => self.end_connect(&peer, error, true),
                    false => self.fail(&peer, "getsockopt", error?),
                }
            }
            // A stream socket may be bound in order to connect from there, so its `listen` counts.
            FileCall::Bind if error.is_some() || protocol(file) != Some("tcp") => {
                let address = Address::in_call(call)?;
                let is_any = matches!(address, Address::Internet(it) if it.port() == 0);
                (error.is_some() || !is_any).then_some(())?;
                let peer = self.table.listen(file, &address)?;
                self.entry(&peer)?;
                self.fail(&peer, "bind", error?)
            }
            FileCall::OnDescriptor(FdOperation::Listen) => {
                let peer = self.table.listen(file, &Address::local(file)?)?;
                self.entry(&peer)?;
                self.fail(&peer, "listen", error?)
            }
            FileCall::OnDescriptor(FdOperation::Accept) => {
                if let Some(error) = error {
                    let peer = self.table.listen(file, &Address::local(file)?)?;
                    return self.fail(&peer, "accept", error);
                }
                let accepted = call.descriptors().nth(1)?.file?;
                let peer = self.table.accept(file, &accepted)?;
                self.entry(&peer)?.connections += 1;
                Some(())
            }
            _ => None,
        }
    }

    /// `is_counted` says that an earlier `connect` on the socket has counted this connection.
    fn end_connect(&mut self, peer: &Peer, error: Option<Errno>, is_counted: bool) -> Option<()> {
        let entry = self.entry(peer)?;
        let others = entry.connections.saturating_sub(is_counted.into());
        entry.connections = others + u64::from(error.is_none());
        self.fail(peer, "connect", error?)
    }

    pub fn transfer(&mut self, file: &OpenFile<'_>, form: IoForm, is_write: bool) -> Option<()> {
        let (call, error) = (self.call, lasting_error(self.call));
        if call.errno().is_some() && error.is_none() {
            return None;
        }
        let has_flags = matches!(form, IoForm::Message | IoForm::Batch);
        let address = has_flags.then(|| Address::in_call(call)).flatten();
        let peer = self.table.other_end(file, address, is_write)?;
        let was_connecting = self.table.set_connecting(file, false);
        match error {
            Some(_) if was_connecting => return self.end_connect(&peer, error, true),
            Some(error) => return self.fail(&peer, call.known_as?, error),
            None => {}
        }
        let bytes = match form {
            _ if has_flags && !is_write && is_peek(call) => 0,
            IoForm::Batch => batch_bytes(call),
            _ => call.result?.unsigned_abs(),
        };
        self.entry(&peer)?.usage.transfer(is_write, bytes);
        Some(())
    }

    fn entry(&mut self, peer: &Peer) -> Option<&mut TouchedPeer> {
        self.is_chosen.then_some(())?;
        self.table.entry(peer, self.budget)
    }

    fn fail(&mut self, peer: &Peer, call: &'static str, errno: Errno) -> Option<()> {
        self.entry(peer)?.usage.fail(ErrorCount {
            call,
            errno,
            count: 1,
            is_change: false,
        });
        Some(())
    }
}

/// The bytes of those messages of a `sendmmsg` or `recvmmsg` that were captured.
fn batch_bytes(call: &Call<'_>) -> u64 {
    let lengths = call.args.nodes.iter().filter(|it| it.name.key == "msg_len");
    lengths.fold(0, |sum, node| match node.value {
        Value::Number(len, _) => len.saturating_add(sum),
        _ => sum,
    })
}

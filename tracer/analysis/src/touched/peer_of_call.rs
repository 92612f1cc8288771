//! The peer of any one syscall, for an output that does its own counting.

use super::{
    addresses::Address,
    peers::{Peer, PeerTable},
};
use crate::sockets::{FdOperation, IoForm};
use rtrace_model::{Call, OpenFile};

impl PeerTable {
    /// Whom `call` used the socket `file` for. Call this for every use of a socket, in order.
    pub fn peer_of(&mut self, call: &Call<'_>, file: &OpenFile<'_>) -> Option<Peer> {
        use FdOperation::{Accept, Connect, Listen, Read, Write};
        match FdOperation::of(call.name) {
            Some(Connect) => self.connect(file, &Address::in_call(call)?),
            Some(Listen | Accept) => {
                let listener = self.listen(file, &Address::local(file)?);
                let accepted = call.descriptors().nth(1).and_then(|it| it.file);
                accepted.map_or(listener, |it| self.accept(file, &it))
            }
            Some(Read(IoForm::Message | IoForm::Batch)) => {
                self.other_end(file, Address::in_call(call), false)
            }
            Some(Write(IoForm::Message | IoForm::Batch)) => {
                self.other_end(file, Address::in_call(call), true)
            }
            _ => self.other_end(file, None, false),
        }
    }
}

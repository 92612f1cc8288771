//! Gives a connection's plaintext to its stream, in place of the ciphertext.

use super::Update;
use crate::requests::{
    encrypted::{CallOutcome, Part},
    open::PairingStep,
    protocols::{Input, IoCall},
    stream::Stream,
};
use rtrace_model::{Event, Fact, Kind, Nanos, Plaintext, RequestRole, Task};

impl Update<'_> {
    pub(super) fn follow_library(&mut self, step: &Plaintext<'_>, event: &Event<'_>, task: &Task) {
        let inode = match self.pairing.tls.follow_call(step, task, event.ended) {
            Some(CallOutcome::Read(inode, at)) => {
                let input = Input {
                    bytes: step.bytes,
                    missing: step.missing,
                };
                self.take_plaintext(inode, at, &[input], event);
                inode
            }
            Some(CallOutcome::Written(inode, parts)) => {
                let at = IoCall {
                    began: step.entered,
                    ended: event.ended,
                    tid: task.tid,
                    is_write: true,
                };
                self.take_written(inode, at, &parts, event);
                inode
            }
            Some(CallOutcome::Missed(inode)) => return self.lose_track(inode),
            None => return,
        };
        self.weigh(inode, event.ended);
    }

    /// Processes a syscall's `len` bytes of ciphertext. Returns false if they are to be paired as
    /// they are.
    pub(super) fn take_ciphertext(
        &mut self,
        inode: u64,
        (at, len): (IoCall, u64),
        inputs: &[Input<'_>],
        event: &Event<'_>,
    ) -> bool {
        if at.is_write {
            let parts = self.pairing.tls.carried_by(inode, len, inputs);
            self.take_written(inode, at, &parts, event);
        }
        (self.pairing.tls.get(inode)).is_some_and(|it| it.is_decrypted)
    }

    fn take_written(&mut self, inode: u64, at: IoCall, parts: &[Part], event: &Event<'_>) {
        if !parts.is_empty() {
            let inputs = Vec::from_iter(parts.iter().map(Part::input));
            self.take_plaintext(inode, at, &inputs, event);
        }
    }

    fn take_plaintext(&mut self, inode: u64, at: IoCall, inputs: &[Input<'_>], event: &Event<'_>) {
        match self.decrypt(inode, at.is_write, event) {
            Some(()) => self.take_bytes(inode, at, inputs, event),
            None => self.pairing.tls.miss(inode, event.ended),
        }
    }

    /// Makes sure that the connection is paired from its plaintext. `None` if that must wait for the
    /// client, because the request that this reply answers was seen only as ciphertext.
    fn decrypt(&mut self, inode: u64, is_write: bool, event: &Event<'_>) -> Option<()> {
        let tls = self.pairing.tls.get(inode)?;
        if tls.is_decrypted {
            return Some(());
        }
        let connection = self.sockets.connection_mut(inode)?;
        let is_from_start = connection.is_seen_from_start && tls.has_missed_nothing();
        let has_missed_turn = tls.has_missed_turn();
        let is_turn_of_call = !is_write
            && matches!(event.kind, Kind::Fact(Fact::Plaintext(it)) if tls.has_turn_of(it.entered));
        if !is_from_start {
            let is_reply = |role| is_write == (role == RequestRole::Server);
            (!connection.role.is_some_and(is_reply)).then_some(())?;
            connection.state.end_turn();
            self.advance(inode, None);
        }
        let connection = self.sockets.connection_mut(inode)?;
        connection.is_seen_from_start = is_from_start;
        connection.state = match is_from_start {
            true => Stream::default(),
            false => Stream::joined(Nanos(if has_missed_turn { 0 } else { u64::MAX })),
        };
        // The ciphertext of this very request has been taken for a request too.
        let is_unanswered = self.open.oldest(inode).is_some_and(|it| !it.has_reply());
        let keeps_turn = is_unanswered && !has_missed_turn && is_turn_of_call;
        let fate = match has_missed_turn {
            true => PairingStep::Unpaired,
            false => PairingStep::Withdrawn,
        };
        for _ in usize::from(keeps_turn)..self.open.count_on(inode) {
            self.take_step(inode, fate.clone(), None);
        }
        if let Some(missed) = self.pairing.tls.decrypt(inode, is_from_start, keeps_turn) {
            self.take_step(inode, missed, None);
        }
        Some(())
    }
}

//! Corrects and completes the steps that the bytes of a connection with TLS have led to.

use std::mem;

use super::{TlsConnection, TlsConnections};
use crate::requests::{lookups::QueueStep, open::PairingStep};
use rtrace_model::{Protocol, RequestRole};

impl TlsConnections {
    #[inline]
    pub fn review(&mut self, inode: u64, steps: &mut Vec<QueueStep>) {
        match self.connections.get_mut(&inode) {
            Some(connection) if connection.is_decrypted => connection.review(inode, steps),
            Some(_) => {
                let is_idle = self.has_idle_session(inode);
                steps.retain_mut(|(_, step)| self.review_turn(inode, step, is_idle).is_some());
            }
            None => {}
        }
    }

    /// Reviews a step that ciphertext has led to. `None` if it is to be left out.
    fn review_turn(&mut self, inode: u64, step: &mut PairingStep, is_idle: bool) -> Option<()> {
        let connection = self.connections.get_mut(&inode)?;
        let process = (connection.user).and_then(|(pid, _)| self.is_all_probed.get_mut(&pid));
        match step {
            PairingStep::Began(_) => connection.turn_began = connection.last_used,
            // If the library has probes, a real reply is paired from its plaintext and never gets here.
            PairingStep::Replied(_)
                if process.as_deref() == Some(&true)
                    && connection.is_from_handshake
                    && connection.has_missed_nothing() =>
            {
                connection.has_skipped_reply = true;
                return None;
            }
            PairingStep::Ended(label, ..)
                if label.protocol == Protocol::Unknown && connection.has_data =>
            {
                let has_skipped_reply = mem::take(&mut connection.has_skipped_reply);
                connection.has_hidden_requests |= !is_idle;
                if is_idle {
                    *step = PairingStep::Withdrawn;
                } else if has_skipped_reply {
                    process.into_iter().for_each(|it| *it = false);
                    *step = PairingStep::Unpaired;
                }
            }
            PairingStep::PassedOver(counts) if self.has_probes => {
                connection.unpairable += mem::take(&mut counts.unpairable);
            }
            PairingStep::PassedOver(counts) => {
                connection.has_hidden_requests |= counts.unpairable != 0;
            }
            _ => {}
        }
        Some(())
    }
}

impl TlsConnection {
    /// Reviews the steps that plaintext has led to.
    fn review(&mut self, inode: u64, steps: &mut Vec<QueueStep>) {
        // Beginning the request again would count its read twice, and lose its time in the queues.
        if mem::take(&mut self.keeps_turn) {
            match steps.first() {
                Some((queue, PairingStep::Began(_))) if *queue == inode => drop(steps.remove(0)),
                _ => steps.insert(0, (inode, PairingStep::Withdrawn)),
            }
        }
        for (_, step) in steps {
            match step {
                PairingStep::Began(it) if it.role == RequestRole::Server => {
                    it.time.get_or_insert(self.last_read.ended);
                }
                PairingStep::Ended(label, ..) => label.is_tls = true,
                _ => {}
            }
        }
    }
}

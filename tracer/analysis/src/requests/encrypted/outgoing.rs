//! The plaintext that a program has given its TLS library, until the ciphertext is written.
//!
//! A request or a reply leaves when its ciphertext does. That is during the library's call if the
//! library has the socket, and some time after the call if it writes to memory. The call says only
//! as it returns how many bytes it has accepted, and the program offers the rest again.

use std::collections::VecDeque;

use crate::requests::protocols::Input;

/// The most bytes to hold for one session. Further ones count as not copied.
const MOST_HELD: usize = 256 << 10;

/// Some copied bytes, and then some that were not copied.
#[derive(Default)]
pub struct Part {
    bytes: Vec<u8>,
    missing: u64,
}

#[derive(Default)]
pub struct Outgoing {
    parts: VecDeque<Part>,
    /// The sum of the parts' lengths.
    len: u64,
    /// Roughly how many bytes the parts use.
    weight: usize,
    /// How many bytes have been taken that the library has not accepted yet.
    ahead: u64,
    /// How many bytes of the call in progress have been offered.
    offered: u64,
}

impl Part {
    pub fn input(&self) -> Input<'_> {
        Input {
            bytes: &self.bytes,
            missing: self.missing,
        }
    }

    fn len(&self) -> u64 {
        (self.bytes.len() as u64).saturating_add(self.missing)
    }

    fn weight(&self) -> usize {
        self.bytes.len() + size_of::<Self>()
    }

    /// Keeps the first `len` bytes, and returns the rest.
    fn split_off(&mut self, len: u64) -> Self {
        let copied = len.min(self.bytes.len() as u64);
        let missing = self.missing.min(len - copied);
        let rest = Self {
            bytes: self.bytes.split_off(copied as usize),
            missing: self.missing - missing,
        };
        self.missing = missing;
        self.bytes.shrink_to_fit();
        rest
    }
}

impl Outgoing {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Adds the next bytes of the call in progress. Without `has_room`, only their count is kept.
    pub fn offer(&mut self, mut input: Input<'_>, has_room: bool) {
        let mut repeated = self.ahead.saturating_sub(self.offered);
        let len = |it: &Input<'_>| (it.bytes.len() as u64).saturating_add(it.missing);
        self.offered = self.offered.saturating_add(len(&input));
        input.skip(&mut repeated);
        self.len = self.len.saturating_add(len(&input));
        let has_room = has_room && self.weight < MOST_HELD;
        match self.parts.back_mut() {
            _ if input.is_empty() => {}
            Some(last) if !has_room => last.missing = last.missing.saturating_add(len(&input)),
            _ => {
                let part = Part {
                    bytes: if has_room { input.bytes } else { &[] }.to_vec(),
                    missing: if has_room { input.missing } else { len(&input) },
                };
                self.weight += part.weight();
                self.parts.push_back(part);
            }
        }
    }

    /// Ends the call in progress, which has accepted its first `count` bytes.
    pub fn accept(&mut self, count: u64) {
        let known = std::mem::take(&mut self.offered).max(self.ahead);
        let mut refused = known.saturating_sub(count);
        while refused != 0
            && let Some(mut last) = self.parts.pop_back()
        {
            self.weight -= last.weight();
            let dropped = last.split_off(last.len().saturating_sub(refused)).len();
            (refused, self.len) = (refused - dropped, self.len.saturating_sub(dropped));
            if last.len() != 0 {
                self.weight += last.weight();
                self.parts.push_back(last);
            }
        }
        self.ahead = refused;
    }

    /// Removes up to `most` of the oldest bytes.
    pub fn take(&mut self, mut most: u64) -> Vec<Part> {
        let mut taken = Vec::new();
        while most != 0
            && let Some(mut first) = self.parts.pop_front()
        {
            self.weight -= first.weight();
            if first.len() > most {
                let rest = first.split_off(most);
                self.weight += rest.weight();
                self.parts.push_front(rest);
            }
            (most, self.len) = (most - first.len(), self.len.saturating_sub(first.len()));
            taken.push(first);
        }
        if self.parts.is_empty() {
            self.parts.shrink_to(4);
        }
        taken
    }
}

//! The connections that are followed, by the inode of their socket: descriptors are copied and passed on.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::protocols::{Conversation, Input, is_surely_request};
use crate::why::clients::{EPHEMERAL, is_listener};
use rtrace_model::{Fd, Nanos, OpenFile, Pid, RequestRole};

/// About how many bytes all of them may hold.
const MOST_WEIGHT: usize = 64 << 20;
/// That of a request, with an account.
const REQUEST_WEIGHT: usize = 1280;
/// With more calls than this and no reply, a stream in an unknown protocol is taken to go one way.
const ONE_WAY_CALLS: u32 = 2;

#[derive(Default)]
pub struct Connections {
    pub all: FxHashMap<u64, Connection>,
    weight: usize,
    listening: FxHashSet<u16>,
    /// The processes that have used one.
    pub users: FxHashSet<Pid>,
}

pub struct Connection {
    pub talk: Conversation,
    pub role: Option<RequestRole>,
    /// It was seen to be opened.
    pub is_fresh: bool,
    /// Whether it has been read and written while its role was not known.
    pub undecided: [bool; 2],
    /// The bytes of an [`OpenFile`], as at its first request.
    pub socket: Option<Arc<[u8]>>,
    /// Others may have a copy, and close that.
    pub user: Option<(Pid, Fd)>,
    pub last_used: Nanos,
    pub request_calls: u32,
    weight: usize,
}

impl Connection {
    pub fn new(role: Option<RequestRole>, is_fresh: bool, now: Nanos) -> Self {
        Self {
            talk: if is_fresh {
                Conversation::default()
            } else {
                Conversation::joined()
            },
            role,
            is_fresh,
            undecided: [false; 2],
            socket: None,
            user: None,
            last_used: now,
            request_calls: 0,
            weight: 0,
        }
    }

    /// Such as a log.
    pub fn is_one_way(&self) -> bool {
        self.request_calls > ONE_WAY_CALLS && self.talk.may_be_one_way()
    }

    /// Settles its role by some bytes that it has moved, if those can tell.
    pub fn decide(&mut self, is_write: bool, inputs: &[Input<'_>]) {
        if self.is_fresh
            || inputs
                .first()
                .is_some_and(|input| is_surely_request(input.bytes))
        {
            self.role = Some(if is_write {
                RequestRole::Client
            } else {
                RequestRole::Server
            });
            self.undecided = [false; 2];
        } else {
            self.undecided[usize::from(is_write)] = true;
        }
    }
}

impl Connections {
    pub fn note_listener(&mut self, file: &OpenFile<'_>) {
        self.listening.extend(
            file.addresses()
                .filter(|_| is_listener(file))
                .map(|(local, _)| local.port()),
        );
    }

    /// That of a connection whose opening was not seen, if its ends tell.
    pub fn role_of(&self, file: &OpenFile<'_>) -> Option<RequestRole> {
        let (ends, path) = file.socket()?;
        let (local, remote) = (ends.local_port, ends.remote_port);
        if i32::from(ends.family) == libc::AF_UNIX {
            return (!path.is_empty()).then_some(RequestRole::Server);
        }
        let listens = |port| self.listening.contains(&port);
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

    pub fn remove(&mut self, inode: u64) -> Option<Connection> {
        self.all
            .remove(&inode)
            .inspect(|connection| self.weight -= connection.weight)
    }

    /// To be called after one has changed. Returns those that must now go: the least recently used.
    pub fn weigh(&mut self, inode: u64, open_requests: usize) -> Vec<u64> {
        if let Some(it) = self.all.get_mut(&inode) {
            // The table may be half empty.
            let weight =
                2 * size_of::<Connection>() + it.talk.weight() + open_requests * REQUEST_WEIGHT;
            self.weight = self.weight + weight - std::mem::replace(&mut it.weight, weight);
        }
        if self.weight <= MOST_WEIGHT {
            return Vec::new();
        }
        let mut ages = Vec::from_iter(
            self.all
                .iter()
                .map(|(inode, it)| (it.last_used, *inode, it.weight)),
        );
        ages.sort_unstable();
        let mut freed = 0;
        let is_needed = |(_, _, weight): &(Nanos, u64, usize)| {
            freed += weight;
            freed - weight < MOST_WEIGHT / 4
        };
        ages.into_iter()
            .take_while(is_needed)
            .map(|(_, inode, _)| inode)
            .collect()
    }
}

//! The requests that were sent for one served request, as its account and its line need them.

use std::{cmp::Reverse, net::SocketAddr, sync::Arc};

use crate::accounts::absorb;
use rtrace_model::{
    AccountedCause, FoldedRequests, Nanos, OpenFile, Protocol, RequestName, WaitObject,
};

/// When a list is this long, all but its longest quarter are merged into groups.
const MOST_SENT: usize = 512;
const MOST_GROUPS: usize = 8;
/// Fewer requests than this are not folded.
const MANY: u64 = 5;
/// A request is small if it took less than 1/5 of its parent's time.
const SMALL: u64 = 5;

/// A request that has had its reply, or a group of them.
#[derive(Clone)]
pub struct Sent {
    /// `None` for a group.
    pub id: Option<u64>,
    pub summary: FoldedRequests,
    pub began: Nanos,
    pub ended: Nanos,
    pub is_failed: bool,
    /// The request passes `--duration`, so it has a line of its own unless it is folded.
    pub is_shown: bool,
    /// The time for which the reply had not come.
    pub wait: Option<AccountedCause>,
    /// The time for which the reply had come and was not read, with its start and its end.
    pub unread: Option<Box<(AccountedCause, (Nanos, Nanos))>>,
}

/// Several lists may have the same request, until it is known whose it is.
#[derive(Clone, Default)]
pub struct SentList(Vec<Arc<Sent>>);

pub fn service(socket: &[u8]) -> Option<SocketAddr> {
    Some(OpenFile::parse(socket)?.addresses()?.1)
}

fn is_alike(
    one: &FoldedRequests,
    protocol: Protocol,
    name: Option<&RequestName>,
    socket: &[u8],
) -> bool {
    one.protocol == protocol && one.name.as_ref() == name && service(&one.socket) == service(socket)
}

/// The index of the group that `more` belongs to. Once there are many groups, new names are left out.
fn group_for<'a>(
    groups: impl ExactSizeIterator<Item = &'a FoldedRequests> + Clone,
    more: &mut FoldedRequests,
) -> Option<usize> {
    let find = |more: &FoldedRequests| {
        let mut groups = groups.clone();
        groups.position(|it| is_alike(it, more.protocol, more.name.as_ref(), &more.socket))
    };
    find(more).or_else(|| {
        more.name.take_if(|_| groups.len() >= MOST_SENT / 8)?;
        find(more)
    })
}

fn add_to_groups(groups: &mut Vec<FoldedRequests>, mut more: FoldedRequests) {
    match group_for(groups.iter(), &mut more) {
        Some(index) => {
            groups[index].count += more.count;
            groups[index].took += more.took;
        }
        None => groups.push(more),
    }
}

impl Sent {
    fn absorb(&mut self, other: Self) {
        self.summary.count += other.summary.count;
        self.summary.took += other.summary.took;
        (self.began, self.ended) = (self.began.min(other.began), self.ended.max(other.ended));
        match (&mut self.wait, other.wait) {
            (Some(sum), Some(more)) => {
                if sum.reason != more.reason {
                    let service = service(&self.summary.socket);
                    sum.reason.object = service.map_or(WaitObject::Several, WaitObject::Service);
                }
                absorb(sum, more);
            }
            (sum, more) => *sum = sum.take().or(more),
        }
        match (&mut self.unread, other.unread) {
            (Some(sum), Some(more)) => absorb(&mut sum.0, more.0),
            (sum, more) => *sum = sum.take().or(more),
        }
    }
}

impl SentList {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Sent> {
        self.0.iter().map(|it| &**it)
    }

    /// A reply whose end is not marked is added again after each of its parts.
    pub fn push(&mut self, sent: Arc<Sent>) {
        self.0.pop_if(|last| last.id == sent.id);
        self.0.push(sent);
        if self.0.len() > MOST_SENT {
            self.condense();
        }
    }

    /// Adds the requests of `other` that this list lacks. Groups cannot be compared, so if either
    /// list has one, this becomes the list that has more requests.
    pub fn unite(&mut self, mut other: Self) {
        let count = |list: &Self| list.iter().map(|it| it.summary.count).sum::<u64>();
        if count(&other) > count(self) {
            std::mem::swap(self, &mut other);
        }
        if other.is_empty() || self.iter().chain(other.iter()).any(|it| it.id.is_none()) {
            return;
        }
        self.0.extend(other.0);
        self.0.sort_by_key(|it| (it.id, Reverse(it.ended)));
        self.0.dedup_by_key(|it| it.id);
        if self.0.len() > MOST_SENT {
            self.condense();
        }
    }

    fn condense(&mut self) {
        self.0
            .sort_by_key(|it| Reverse((it.id.is_some(), it.is_failed, it.summary.took)));
        let mut groups: Vec<Sent> = Vec::new();
        for sent in self.0.split_off(MOST_SENT / 4) {
            let mut sent = Sent {
                id: None,
                is_shown: false,
                ..Arc::unwrap_or_clone(sent)
            };
            match group_for(groups.iter().map(|it| &it.summary), &mut sent.summary) {
                Some(index) => groups[index].absorb(sent),
                None if groups.len() < MOST_SENT / 4 => groups.push(sent),
                None => {}
            }
        }
        self.0.splice(..0, groups.into_iter().map(Arc::new));
    }

    /// The groups of many small requests under a parent that took `wall`, and the ids of those among
    /// them that would have had lines. With `keeps_lines`, no such request is folded.
    pub fn fold(&self, wall: Nanos, keeps_lines: bool) -> (Vec<FoldedRequests>, Vec<u64>) {
        if self.0.len() < MANY as usize {
            return Default::default();
        }
        let is_small = |it: &&Sent| {
            !it.is_shown || !(keeps_lines || it.is_failed) && it.summary.took.0 < wall.0 / SMALL
        };
        let mut groups = Vec::new();
        for sent in self.iter().filter(is_small) {
            add_to_groups(&mut groups, sent.summary.clone());
        }
        groups.retain(|it| it.count >= MANY);
        groups.sort_by_key(|it| Reverse(it.took));
        groups.truncate(MOST_GROUPS);
        // Requests that have no lines are counted even if their names differ.
        let (mut folded, mut rest) = (Vec::new(), Vec::new());
        for sent in self.iter().filter(is_small) {
            let FoldedRequests {
                protocol,
                name,
                socket,
                ..
            } = &sent.summary;
            if groups
                .iter()
                .any(|it| is_alike(it, *protocol, name.as_ref(), socket))
            {
                folded.extend(sent.id.filter(|_| sent.is_shown));
            } else if !sent.is_shown {
                add_to_groups(
                    &mut rest,
                    FoldedRequests {
                        name: None,
                        ..sent.summary.clone()
                    },
                );
            }
        }
        groups.extend(
            rest.into_iter()
                .filter(|it| it.count >= MANY)
                .take(MOST_GROUPS),
        );
        (groups, folded)
    }
}

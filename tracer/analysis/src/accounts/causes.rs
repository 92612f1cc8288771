//! Sums time by its reason, in bounded memory.

use std::{cmp::Reverse, net::SocketAddr};

use rustc_hash::FxHashMap;

use rtrace_model::{AccountedCause, ChainLink, Nanos, Reason, WaitObject, WaitPurpose};

/// With twice this many reasons, the small ones are merged and no longer name their object.
const MOST_REASONS: usize = 512;
const MOST_RANKED: usize = 16;
/// An object is named apart from the others of its syscall if it has at least 1/50 of the time.
const NOTABLE: u64 = 50;

#[derive(Clone, Default)]
pub struct TimeByCause(FxHashMap<Reason, AccountedCause>);

/// Adds times to the entries of `list`. When the list gets too long, only the largest are kept.
pub fn rank<T: PartialEq>(list: &mut Vec<(T, Nanos)>, more: impl IntoIterator<Item = (T, Nanos)>) {
    for (key, time) in more {
        match list.iter().position(|(known, _)| *known == key) {
            Some(index) => list[index].1 += time,
            None => list.push((key, time)),
        }
        if list.len() > MOST_RANKED {
            sort(list);
            list.truncate(MOST_RANKED / 2);
        }
    }
}

/// Like [`rank`], but a small chain is cut to its first link before it is dropped. Waits for one
/// process often differ in what that process did, and would otherwise all be dropped.
fn add_chains(list: &mut Vec<(Vec<ChainLink>, Nanos)>, more: Vec<(Vec<ChainLink>, Nanos)>) {
    for chain in more {
        if list.len() == MOST_RANKED {
            sort(list);
            for (mut links, time) in list.split_off(MOST_RANKED / 4) {
                links.truncate(1);
                for link in &mut links {
                    (link.meanwhile, link.request) = (None, None);
                }
                let is_alike = |(known, _): &&mut (Vec<ChainLink>, Nanos)| matches!((&known[..], &links[..]), ([known], [link]) if known.meanwhile.is_none() && known.party() == link.party());
                match list.iter_mut().find(is_alike) {
                    Some((_, sum)) => *sum += time,
                    None => list.push((links, time)),
                }
            }
        }
        rank(list, [chain]);
    }
}

/// Adds `cause` to `sum`, which has the same reason.
pub fn absorb(sum: &mut AccountedCause, cause: AccountedCause) {
    sum.time += cause.time;
    sum.count = sum.count.saturating_add(cause.count);
    sum.purposes
        .iter_mut()
        .zip(cause.purposes)
        .for_each(|(sum, time)| *sum += time);
    rank(&mut sum.wakers, cause.wakers);
    add_chains(&mut sum.chains, cause.chains);
    rank(&mut sum.sites, cause.sites);
    rank(&mut sum.threads, cause.threads);
}

fn sort<T>(list: &mut [(T, Nanos)]) {
    list.sort_by_key(|(_, time)| Reverse(*time));
}

impl TimeByCause {
    pub fn add(&mut self, cause: AccountedCause) {
        if cause.time.0 == 0 {
            return;
        }
        self.merge(cause);
        if self.0.len() > 2 * MOST_REASONS {
            self.merge_below(Nanos(self.total().0 / MOST_REASONS as u64));
        }
    }

    fn merge(&mut self, cause: AccountedCause) {
        let Some(sum) = self.0.get_mut(&cause.reason) else {
            self.0.insert(cause.reason.clone(), cause);
            return;
        };
        absorb(sum, cause);
    }

    pub fn total(&self) -> Nanos {
        self.0.values().map(|entry| entry.time).sum()
    }

    /// Merges the causes to which `wider` gives the same, more general object. A cause that would
    /// merge with no other keeps its own object.
    fn widen(&mut self, wider: impl Fn(&AccountedCause) -> Option<WaitObject>) {
        let mut groups: FxHashMap<Reason, Vec<AccountedCause>> = FxHashMap::default();
        for (reason, cause) in self.0.extract_if(|_, cause| wider(cause).is_some()) {
            let object = wider(&cause).unwrap_or(reason.object);
            groups
                .entry(Reason { object, ..reason })
                .or_default()
                .push(cause);
        }
        for (merged, members) in groups {
            let is_alone = members.len() == 1 && !self.0.contains_key(&merged);
            for mut cause in members {
                if !is_alone {
                    (cause.reason, cause.symbol) = (merged.clone(), None);
                }
                self.merge(cause);
            }
        }
    }

    /// Merges the connections to each service, and then the causes shorter than `least`. Many small
    /// waits on different objects may together be the largest cause.
    fn merge_below(&mut self, least: Nanos) {
        self.widen(|cause| service(cause).map(WaitObject::Service));
        self.widen(|cause| match cause.reason.object {
            _ if cause.time >= least => None,
            WaitObject::None | WaitObject::Suspect(_) | WaitObject::Suspension => None,
            WaitObject::Child(_) => Some(WaitObject::Child(None)),
            _ => Some(WaitObject::Several),
        });
    }

    /// The causes as they are, in no particular order.
    pub fn into_causes(self) -> impl Iterator<Item = AccountedCause> {
        self.0.into_values()
    }

    /// The causes for a report: the small ones merged, and the largest first.
    pub fn into_items(mut self) -> Vec<AccountedCause> {
        self.merge_below(Nanos(self.total().0 / NOTABLE));
        let mut items: Vec<AccountedCause> = self.0.into_values().collect();
        for item in &mut items {
            sort(&mut item.wakers);
            sort(&mut item.chains);
            sort(&mut item.sites);
            sort(&mut item.threads);
        }
        items.sort_by_key(|item| (Reverse(item.time), item.reason.activity, item.reason.call));
        items
    }
}

/// The remote address of a wait on a TCP connection, unless some of it was a wait for new work.
fn service(cause: &AccountedCause) -> Option<SocketAddr> {
    let file = cause.reason.object.file()?;
    let is_tcp = i32::from(file.socket()?.0.protocol) == libc::IPPROTO_TCP;
    let (_, remote) = file.addresses()?;
    (is_tcp && remote.port() != 0 && cause.time_for(WaitPurpose::NewWork).0 == 0).then_some(remote)
}

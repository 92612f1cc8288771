//! A thread's recent history, which shows what it was doing while another thread waited for it.

use std::collections::VecDeque;

use super::causes::rank;
use rtrace_model::{
    CallSite, Meanwhile, Nanos, Reason, Relation, Task, ThreadActivity, WaitPurpose,
};

const MOST_EPISODES: usize = 24;
const MOST_SAMPLES: usize = 64;

/// A period that a thread spent mostly off the CPU. For a thread that is not traced, an instant at
/// which it was inspected.
#[derive(Clone)]
pub struct Episode {
    pub from: Nanos,
    pub to: Nanos,
    pub off_cpu: Nanos,
    pub doing: Meanwhile,
    pub purpose: WaitPurpose,
    pub other: Option<(Relation, Task)>,
}

#[derive(Default)]
pub struct ThreadHistory {
    /// When tracing of the thread began. `None` if it is not traced, and only inspected now and
    /// then.
    pub since: Option<Nanos>,
    episodes: VecDeque<Episode>,
    samples: VecDeque<(Nanos, CallSite)>,
    /// The syscall in progress. Its `to` has no meaning.
    pub current: Option<Episode>,
}

impl Episode {
    pub fn plain(activity: ThreadActivity, from: Nanos, to: Nanos) -> Self {
        Self {
            from,
            to,
            off_cpu: to - from,
            doing: Meanwhile {
                reason: Reason::plain(activity),
                site: None,
            },
            purpose: WaitPurpose::CurrentWork,
            other: None,
        }
    }

    /// How much of the episode's off-CPU time lies between `from` and `to`, if it was spread
    /// evenly.
    fn within(&self, from: Nanos, to: Nanos) -> Nanos {
        let overlap = self.to.min(to) - self.from.max(from);
        let share = overlap.0 as f64 / (self.to - self.from).0.max(1) as f64;
        Nanos((self.off_cpu.0 as f64 * share) as u64)
    }
}

impl ThreadHistory {
    pub fn push(&mut self, episode: Episode) {
        let now = episode.to;
        self.episodes.push_back(episode);
        if self.episodes.len() <= MOST_EPISODES {
            return;
        }
        if self.since.is_none() {
            self.episodes.pop_front();
            return;
        }
        // Merge the two neighbours that are shortest for their age, so older history is coarser.
        let blur = |index: &usize| {
            let (first, second) = (&self.episodes[*index], &self.episodes[index + 1]);
            ((second.to - first.from).0 as f64 / (now - second.to).0.max(1) as f64).to_bits()
        };
        let index = (0..MOST_EPISODES).min_by_key(blur).unwrap_or(0);
        let Some(mut removed) = self.episodes.remove(index) else {
            return;
        };
        let kept = &mut self.episodes[index];
        let whole = (
            removed.from.min(kept.from),
            kept.to,
            removed.off_cpu + kept.off_cpu,
        );
        if removed.off_cpu > kept.off_cpu {
            std::mem::swap(kept, &mut removed);
        }
        (kept.from, kept.to, kept.off_cpu) = whole;
    }

    pub fn sample(&mut self, time: Nanos, site: CallSite) {
        if self.samples.len() == MOST_SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back((time, site));
    }

    /// What the thread did for most of the time between `from` and `to`. The result is the longest
    /// episode of that activity.
    pub fn mostly(&self, from: Nanos, to: Nanos) -> Option<Episode> {
        let current = self.current.clone().map(|it| Episode {
            to,
            off_cpu: to - it.from,
            ..it
        });
        let weight = |episode: &Episode| match self.since {
            Some(_) => episode.within(from, to),
            None => Nanos((from..=to).contains(&episode.to).into()),
        };
        let episodes = Vec::from_iter(
            self.episodes
                .iter()
                .chain(&current)
                .map(|it| (it, weight(it)))
                .filter(|it| it.1.0 != 0),
        );
        let key = |episode: &Episode| {
            (
                episode.doing.reason.activity,
                episode.doing.reason.call,
                episode.purpose,
            )
        };
        let mut kinds = Vec::new();
        rank(
            &mut kinds,
            episodes.iter().map(|(episode, time)| (key(episode), *time)),
        );
        let largest = kinds.into_iter().max_by_key(|(_, time)| *time);
        if let Some(since) = self.since {
            let running = episodes
                .iter()
                .fold(to - from.max(since), |rest, (_, time)| rest - *time);
            if running > largest.map_or(Nanos(0), |(_, time)| time) {
                let mut episode = Episode::plain(ThreadActivity::User, from, to);
                episode.doing.site = self.hottest(from, to);
                return Some(episode);
            }
        }
        let (kind, _) = largest?;
        let (longest, _) = episodes
            .into_iter()
            .filter(|(it, _)| key(it) == kind)
            .max_by_key(|(_, time)| *time)?;
        Some(match self.since {
            Some(_) => Episode {
                from: longest.from.max(from),
                to: longest.to.min(to),
                ..longest.clone()
            },
            None => Episode {
                from,
                to,
                ..longest.clone()
            },
        })
    }

    fn hottest(&self, from: Nanos, to: Nanos) -> Option<CallSite> {
        let mut sites = Vec::new();
        let samples = self
            .samples
            .iter()
            .filter(|(time, _)| (from..=to).contains(time));
        rank(&mut sites, samples.map(|(_, site)| (site, Nanos(1))));
        sites
            .into_iter()
            .max_by_key(|(_, count)| *count)
            .map(|(site, _)| site.clone())
    }
}

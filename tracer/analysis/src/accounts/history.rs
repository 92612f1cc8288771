//! A thread's recent history, which shows what it was doing while another thread waited for it.

use std::collections::VecDeque;

use super::{causes::rank, suspects::SampledWork};
use rtrace_model::{
    CallSite, Meanwhile, Nanos, Reason, Relation, Suspect, Task, ThreadActivity, WaitPurpose,
};

const MOST_EPISODES: usize = 24;
const MOST_SAMPLE_RUNS: usize = 64;

/// One look at a thread in `/proc` stands for this much time before it.
const GLIMPSE: Nanos = Nanos(20_000_000);

/// A period that a thread spent mostly off the CPU. For a thread that is not traced, a period in
/// which every look at it showed the same.
#[derive(Clone)]
pub struct Episode {
    pub from: Nanos,
    pub to: Nanos,
    pub off_cpu: Nanos,
    /// The off-CPU time of other kinds of episode that were merged into this one.
    pub other_off_cpu: Nanos,
    /// For a thread that is not traced, the longest time between two looks.
    pub spacing: Nanos,
    /// The trace ended during the wait.
    pub is_unfinished: bool,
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
    samples: VecDeque<SampleRun>,
    /// The syscall in progress. Its `to` has no meaning.
    pub current: Option<Episode>,
}

/// Consecutive samples in one function.
struct SampleRun {
    first: Nanos,
    last: Nanos,
    count: u64,
    work: SampledWork,
}

impl Episode {
    pub fn plain(activity: ThreadActivity, from: Nanos, to: Nanos) -> Self {
        Self {
            from,
            to,
            off_cpu: to - from,
            other_off_cpu: Nanos(0),
            spacing: Nanos(0),
            is_unfinished: false,
            doing: Meanwhile::new(Reason::plain(activity), None),
            purpose: WaitPurpose::CurrentWork,
            other: None,
        }
    }

    /// Episodes of one kind are summed when a thread's time is described.
    fn kind(&self) -> impl Copy + PartialEq + use<> {
        let other = self.other.as_ref().map(|(_, other)| other.pid);
        let Reason { activity, call, .. } = self.doing.reason;
        (
            activity,
            call,
            self.doing.reason.suspect(),
            self.purpose,
            other,
        )
    }

    /// The part of `time` that lies between `from` and `to`, if it is spread evenly over the episode.
    fn part(&self, time: Nanos, from: Nanos, to: Nanos) -> Nanos {
        let overlap = self.to.min(to) - self.from.max(from);
        let share = overlap.0 as f64 / (self.to - self.from).0.max(1) as f64;
        Nanos((time.0 as f64 * share) as u64)
    }
}

impl ThreadHistory {
    /// Adds what a thread that is not traced was doing at `look.to`. Looks that agree, and come at
    /// about even intervals, make one episode.
    pub fn add_look(&mut self, look: Episode) {
        let (mut from, mut spacing) = (look.to - GLIMPSE, GLIMPSE);
        if let Some(last) = self
            .episodes
            .back_mut()
            .filter(|it| it.kind() == look.kind())
        {
            (from, spacing) = (last.to, GLIMPSE.max(look.to - last.to));
            if spacing.max(last.spacing).0 / 4 <= spacing.min(last.spacing).0 {
                (last.to, last.spacing) = (look.to, spacing.max(last.spacing));
                last.off_cpu = last.to - last.from;
                return;
            }
        }
        if self.episodes.len() == MOST_EPISODES {
            self.episodes.pop_front();
        }
        self.episodes.push_back(Episode {
            from,
            off_cpu: look.to - from,
            spacing,
            ..look
        });
    }

    /// Adds a period in which a thread that is not traced is known to have done one thing. It replaces
    /// the looks in that period.
    pub fn add_period(&mut self, period: Episode) {
        while self
            .episodes
            .pop_back_if(|it| it.from >= period.from)
            .is_some()
        {}
        if let Some(last) = self.episodes.back_mut() {
            last.to = last.to.min(period.from);
            last.off_cpu = last.to - last.from;
        }
        if self.episodes.len() == MOST_EPISODES {
            self.episodes.pop_front();
        }
        self.episodes.push_back(period);
    }

    pub fn push(&mut self, episode: Episode) {
        // A syscall is reported after the wait for a CPU that followed its sleep.
        let place = self.episodes.partition_point(|it| it.from <= episode.from);
        self.episodes.insert(place, episode);
        let Some(now) = self.episodes.get(MOST_EPISODES).map(|it| it.to) else {
            return;
        };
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
        let span = (removed.from.min(kept.from), removed.to.max(kept.to));
        if removed.off_cpu > kept.off_cpu {
            std::mem::swap(kept, &mut removed);
        }
        (kept.from, kept.to) = span;
        kept.other_off_cpu += removed.other_off_cpu;
        match kept.kind() == removed.kind() {
            true => kept.off_cpu += removed.off_cpu,
            false => kept.other_off_cpu += removed.off_cpu,
        }
    }

    pub fn sample(&mut self, time: Nanos, work: SampledWork) {
        let kind = |it: &SampledWork| (it.is_collection(), it.site().map(CallSite::function));
        if let Some(run) = self.samples.back_mut()
            && kind(&run.work) == kind(&work)
        {
            (run.last, run.count) = (time, run.count + 1);
            run.work = work;
            return;
        }
        if self.samples.len() == MOST_SAMPLE_RUNS {
            self.samples.pop_front();
        }
        self.samples.push_back(SampleRun {
            first: time,
            last: time,
            count: 1,
            work,
        });
    }

    /// What the thread spent more time on than anything else between `from` and `to`, as the
    /// longest episode of that kind, and the time that all episodes of that kind took.
    pub fn mostly(&self, from: Nanos, to: Nanos) -> Option<(Episode, Nanos)> {
        let current = self.current.clone().map(|it| Episode {
            to,
            off_cpu: to - it.from,
            ..it
        });
        let all = || self.episodes.iter().chain(&current);
        // A thread may have done anything between two looks, so they must be close for this period.
        let weight = |episode: &Episode| match episode.spacing.is_most_of(to - from) {
            true => Nanos(0),
            false => episode.part(episode.off_cpu, from, to),
        };
        let episodes = || all().map(|it| (it, weight(it))).filter(|it| it.1.0 != 0);
        let mut kinds = Vec::new();
        rank(&mut kinds, episodes().map(|(it, time)| (it.kind(), time)));
        let largest = kinds.into_iter().max_by_key(|(_, time)| *time);
        if let Some(since) = self.since {
            let off_cpu = all().map(|it| it.part(it.off_cpu + it.other_off_cpu, from, to));
            let running = off_cpu.fold(to - from.max(since), |rest, time| rest - time);
            if running > largest.map_or(Nanos(0), |(_, time)| time) {
                let mut episode = Episode::plain(ThreadActivity::User, from, to);
                if let Some(doing) = self.hottest(from, to) {
                    episode.doing = doing;
                }
                return Some((episode, running));
            }
        }
        let (kind, time) = largest?;
        let alike = episodes().filter(|(it, _)| it.kind() == kind);
        let (longest, off_cpu) = alike.max_by_key(|(_, time)| *time)?;
        let clipped = Episode {
            from: longest.from.max(from),
            to: longest.to.min(to),
            off_cpu,
            ..longest.clone()
        };
        Some((clipped, time))
    }

    /// The function or the garbage collection that most of the samples between `from` and `to` were
    /// in.
    fn hottest(&self, from: Nanos, to: Nanos) -> Option<Meanwhile> {
        let kept_from = match self.samples.len() {
            MOST_SAMPLE_RUNS => self.samples[0].first.max(from),
            _ => from,
        };
        let runs = self
            .samples
            .iter()
            .filter(|it| it.last >= from && it.first <= to);
        let count = |run: &SampleRun| {
            let inside = (run.last.min(to) - run.first.max(from)).0 as f64 + 1.0;
            let share = inside / ((run.last - run.first).0 as f64 + 1.0);
            Nanos((run.count as f64 * share).ceil() as u64)
        };
        let total = runs.clone().map(count).sum::<Nanos>();
        let collections = runs.clone().filter(|it| it.work.is_collection());
        let collecting = collections.map(count).sum::<Nanos>();
        let sites = runs.filter_map(|it| Some((it.work.site()?.clone(), count(it))));
        let doing = match collecting.0 != 0 && collecting.is_most_of(total) {
            true => Meanwhile::new(
                Reason::due_to(ThreadActivity::User, Suspect::Collection),
                None,
            ),
            false => Meanwhile {
                reason: Reason::plain(ThreadActivity::User),
                site: CallSite::main_one(&Vec::from_iter(sites), total).cloned(),
                is_unsampled: total.0 == 0,
            },
        };
        (to - kept_from).is_most_of(to - from).then_some(doing)
    }
}

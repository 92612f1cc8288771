//! Chooses which profile to make from a file, when the user has not said.

use anyhow::Result;

use super::{
    profile::Profile,
    profiler::{ProfileKind, Profiler},
};
use rtrace_model::{Event, EventSink, Nanos, Run};

/// Profiles several subjects, and keeps the first that has any events. Samples give one profile for
/// each perf event.
pub struct FirstProfile {
    profilers: Vec<Profiler>,
    /// The recording has an off-CPU profile, which is kept beside the profile of its samples.
    has_off_cpu: bool,
}

impl FirstProfile {
    /// There must be at least one subject.
    pub fn new(run: &Run, subjects: &[ProfileKind], by_thread: bool) -> Self {
        let sources = run.sources.unwrap_or_default();
        // A user who recorded the heap wants to see it, even if no memory is still held.
        let subjects = if sources.heap && subjects.contains(&ProfileKind::Heap) {
            &[ProfileKind::Heap]
        } else {
            subjects
        };
        let profilers = |&subject| {
            let count = if subject == ProfileKind::Cpu {
                run.sampled.len().max(1)
            } else {
                1
            };
            (0..)
                .take(count)
                .map(move |source| Profiler::of_source(run, subject, source, by_thread))
        };
        Self {
            profilers: subjects.iter().flat_map(profilers).collect(),
            has_off_cpu: sources.off_cpu,
        }
    }

    fn leader(&self) -> Option<usize> {
        self.profilers
            .iter()
            .position(|it| it.profile().total().count > 0)
    }

    pub fn chosen(&self) -> ProfileKind {
        self.profilers[self.leader().unwrap_or(0)].subject
    }

    /// The profiles that have events, or a single empty profile if none has any.
    pub fn into_profiles(self) -> Vec<Profile> {
        let is_empty = self.leader().is_none();
        let profiles = self.profilers.into_iter().map(Profiler::into_profile);
        profiles
            .enumerate()
            .filter(|(index, it)| it.total().count > 0 || is_empty && *index == 0)
            .map(|(_, it)| it)
            .collect()
    }
}

impl EventSink for FirstProfile {
    fn event(&mut self, event: &Event<'_>) -> Result<()> {
        self.profilers
            .iter_mut()
            .try_for_each(|it| it.event(event))?;
        if let Some(leader) = self.leader() {
            let subject = self.profilers[leader].subject;
            let is_its_companion = |it: &&Profiler| {
                it.subject == subject || self.has_off_cpu && it.subject == ProfileKind::Blocked
            };
            let kept = self.profilers[leader..]
                .iter()
                .take_while(is_its_companion)
                .count();
            self.profilers.truncate(leader + kept);
        }
        Ok(())
    }

    fn finish(&mut self, now: Nanos, wall: Nanos) -> Result<()> {
        self.profilers
            .iter_mut()
            .try_for_each(|it| it.finish(now, wall))
    }
}

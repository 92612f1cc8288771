//! Chooses the instruction for a function's entry probe.

use std::{collections::BTreeSet, ops::Range};

use super::{
    code::{Body, Code},
    instruction::{Flow, Instruction},
    references::ReferenceKind,
    walk::Walk,
};

/// How many instructions an entry probe may move forward.
const LONGEST_SLIDE: usize = 64;
/// The most far jumps to examine, of those that may lead past an entry probe.
const MOST_JUMPS: usize = 64;

impl Code<'_> {
    /// The address after the prologue's stack overflow check, as in Go. A runtime that has to grow
    /// the stack restarts the function, so a call counts as begun only after that check.
    pub(super) fn after_stack_check(self, body: &Body) -> Option<u64> {
        let offset = self.conventions.tasks.as_ref()?.stack_guard;
        let guard = (self.machine().task_register(self.conventions), offset);
        let mut first = body.sweep(body.range.start).take(4);
        let check = first.find(|it| {
            it.memory
                .is_some_and(|it| (it.base, it.displacement) == guard)
        })?;
        let mut rest = body
            .sweep(check.address)
            .take(5)
            .filter(|it| it.flow != Flow::Next);
        // For a huge frame, arm64 tests for an overflow before it compares with the guard.
        let branch = rest
            .next()
            .filter(|it| matches!(it.flow, Flow::Branch(..)))?;
        let again = rest
            .next()
            .filter(|it| it.direct_target() == branch.direct_target());
        Some(again.unwrap_or(branch).end())
    }

    /// The place for the entry probe of a function that begins at `begin`. The stack pointer and
    /// `registers` are unchanged there, and nothing else jumps to it. Also returns whether a store
    /// comes before it.
    pub(super) fn entry(
        self,
        walk: &Walk<'_>,
        begin: u64,
        registers: &[&str],
    ) -> Option<(u64, bool)> {
        let machine = self.machine();
        let task = machine.task_register(self.conventions);
        let others = [Some(machine.sp()), machine.link(), task]
            .into_iter()
            .flatten();
        let kept = others.fold(machine.mask(registers), |mask, it| mask | 1 << it);
        let (first, is_after_store) = self.first_site(walk, begin, kept)?;
        let places = [self.one_trap_site(walk, first, kept), Some(first)];
        let is_only_way = |address: &u64| {
            let passed = begin + 1..address + 1;
            passed.is_empty()
                || walk.jump_targets.range(passed.clone()).next().is_none()
                    && !self.is_jumped_into(passed)
        };
        let place = places.into_iter().flatten().find(is_only_way)?;
        Some((place, is_after_store))
    }

    /// The first instruction from `begin` that can take a breakpoint, and whether a store comes
    /// before it. No register in the mask `kept` may change on the way.
    fn first_site(self, walk: &Walk<'_>, begin: u64, kept: u32) -> Option<(u64, bool)> {
        let mut is_after_store = false;
        for it in walk.parts[0].sweep(begin).take(LONGEST_SLIDE) {
            if self.is_site(walk, it.address) {
                return Some((it.address, is_after_store));
            }
            let store = it.memory.filter(|it| it.is_store);
            // The return address and stack arguments are at and above the stack pointer, and must
            // not have been overwritten.
            let is_into_caller = store.is_some_and(|it| {
                it.base == Some(self.machine().sp())
                    && (it.index.is_some() || it.displacement > -i64::from(it.size))
            });
            (it.is_skippable && it.writes & kept == 0 && !is_into_caller).then_some(())?;
            is_after_store |= store.is_some();
        }
        None
    }

    /// An instruction at or after `first` that costs only one trap. Nothing on the way to it can
    /// fault, so a call that crashes is still shown.
    fn one_trap_site(self, walk: &Walk<'_>, first: u64, kept: u32) -> Option<u64> {
        let can_pass = |it: &Instruction| {
            it.is_skippable && it.takes_breakpoint && it.memory.is_none() && it.writes & kept == 0
        };
        let mut ahead = walk.parts[0].sweep(first).take(LONGEST_SLIDE);
        let found = ahead.find(|it| it.is_emulated || !can_pass(it))?;
        (found.is_emulated && self.is_site(walk, found.address)).then_some(found.address)
    }

    /// Whether any code jumps into `passed`. Assembly functions share code: glibc's `mempcpy` jumps
    /// to the second instruction of `memmove`.
    fn is_jumped_into(self, passed: Range<u64>) -> bool {
        const SHORT_JUMP: u64 = 130;
        let near = passed.start.saturating_sub(SHORT_JUMP)..passed.end.saturating_add(SHORT_JUMP);
        let far = self
            .references(ReferenceKind::Branch)
            .to(passed.clone())
            .take(MOST_JUMPS);
        let functions = near.chain(far).filter_map(|it| self.function_around(it));
        let mut functions = BTreeSet::from_iter(functions.map(|it| (it.start, it.end))).into_iter();
        functions.any(|(start, end)| {
            let enters = |other: Body| {
                other
                    .sweep(start)
                    .any(|it| it.direct_target().is_some_and(|it| passed.contains(&it)))
            };
            passed.contains(&start) || self.body(start..end).is_some_and(enters)
        })
    }
}

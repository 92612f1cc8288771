//! Turns a run of faults into a few lines, such as
//! `256 minor faults (≥1.0 MiB) in the heap, written by memset`.

use std::{cmp::Reverse, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    phrases::{without_parameters, write_list, write_name},
    rows::width,
};
use crate::value::{digits, file::with_path, number::put};
use rtrace_model::{Access, Fault, Mapping, Module, Nanos, Stack};

/// The smallest page size. A fault maps at least this much, and how much more is not known.
pub const PAGE: u64 = 4096;
/// The kernel is in the upper half of the address space, on x86-64 and arm64 alike.
const KERNEL_CODE: u64 = 1 << 63;
/// This many faults of one kind have a line of their own. Rarer kinds share a line.
const OWN_LINE: u64 = 16;
/// The most kinds of memory that a line names.
const MOST_NAMES: usize = 3;
/// A smaller range of addresses is not worth a mention.
const NOTABLE_RANGE: u64 = 2 << 20;

#[derive(Eq, Hash, PartialEq)]
pub enum Memory {
    /// A file, by its identity and its name.
    File(Box<[u8]>, Box<[u8]>),
    /// A name from `/proc/PID/maps`.
    Named(Box<[u8]>),
    ThreadStack,
    Unreadable,
}

impl Memory {
    pub fn of(fault: &Fault<'_>) -> Self {
        match fault.mapping {
            _ if is_in_thread_stack(fault) => Self::ThreadStack,
            Some((Mapping::File(file), _)) => {
                let mut name = Box::default();
                with_path(&file, |path| {
                    name = path.rsplit(|it| *it == b'/').next().unwrap_or(path).into()
                });
                Self::File(file.identity(), name)
            }
            Some((Mapping::Named(name), _)) => Self::Named(name.into()),
            None => Self::Unreadable,
        }
    }

    /// Whether `fault` is in this memory. This is cheaper than comparing with [`Self::of`].
    pub fn holds(&self, fault: &Fault<'_>) -> bool {
        match (self, fault.mapping.map(|it| it.0)) {
            _ if is_in_thread_stack(fault) => *self == Self::ThreadStack,
            (Self::File(identity, _), Some(Mapping::File(file))) => **identity == *file.identity(),
            (Self::Named(ours), Some(Mapping::Named(name))) => **ours == *name,
            (Self::Unreadable, None) => true,
            _ => false,
        }
    }

    /// About how many bytes this has allocated.
    pub fn weight(&self) -> usize {
        match self {
            Self::File(identity, name) => identity.len() + name.len(),
            Self::Named(name) => name.len(),
            Self::ThreadStack | Self::Unreadable => 0,
        }
    }

    fn name(&self) -> &[u8] {
        match self {
            Self::Named(name) => match &**name {
                b"[heap]" => b"the heap",
                b"[stack]" => b"the stack",
                b"[anon]" => b"anonymous memory",
                other => other,
            },
            Self::File(_, name) => name,
            Self::ThreadStack => b"a thread's stack",
            Self::Unreadable => b"an unreadable mapping",
        }
    }
}

/// Whether the fault is in a stack that the kernel does not call `[stack]`.
pub fn is_in_thread_stack(fault: &Fault<'_>) -> bool {
    fault.is_stack && !matches!(fault.mapping, Some((Mapping::Named(b"[stack]"), _)))
}

/// The code whose instruction faulted.
#[derive(Eq, Hash, PartialEq)]
pub enum Function {
    Named(Arc<str>),
    /// A function with no symbol, in the module of this name.
    InModule(Arc<Module>),
    Kernel,
    Unknown,
}

impl Function {
    pub fn of(fault: &Fault<'_>, stack: Option<&Stack>) -> Self {
        if fault.ip >= KERNEL_CODE {
            return Self::Kernel;
        }
        let mut frames = stack.into_iter().flat_map(Stack::frames);
        let frame = frames.find(|it| !it.kernel && !it.is_folded());
        match frame.map(|it| (&it.symbol, &it.module)) {
            Some((Some(symbol), _)) => Self::Named(symbol.clone()),
            Some((None, Some(module))) if !module.name.starts_with('[') => {
                Self::InModule(module.clone())
            }
            _ => Self::Unknown,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Named(symbol) => write_name(out, without_parameters(symbol).as_bytes()),
            Self::InModule(module) => {
                put(out, "code in ");
                write_name(out, module.name.as_bytes());
            }
            Self::Kernel => put(out, "the kernel"),
            Self::Unknown => {}
        }
    }
}

/// The faults of a run that differ only in their addresses and times.
pub struct FaultGroup {
    pub memory: Memory,
    pub access: Option<Access>,
    pub function: Function,
    pub stack: Option<Stack>,
    /// When the first fault began, on each clock.
    pub began: Nanos,
    pub wall: Nanos,
    pub count: u64,
    pub took: Nanos,
    /// A bit for each page that faulted, in words of 64. A page can fault more than once.
    pub pages: FxHashMap<u64, u64>,
    /// The start of the mapping, if all the faults are in one.
    pub mapping: Option<u64>,
}

/// The groups that share a line, in the order of their first faults. Never empty.
pub struct FaultLine<'a>(Vec<&'a FaultGroup>);

/// Shares out a run's groups among lines, which are in the order of their first faults. A line is
/// for one function's many faults, or else for many like accesses to one memory, or for the rest.
pub fn lines(groups: &[FaultGroup]) -> Vec<FaultLine<'_>> {
    let mut rest = Vec::from_iter(groups);
    let mut lines = Vec::new();
    if rest.len() > 1 && count(&rest) >= OWN_LINE {
        split_off(&mut rest, &mut lines, |it| {
            (&it.memory, it.access, &it.function, &it.stack)
        });
        split_off(&mut rest, &mut lines, |it| (&it.memory, it.access));
    }
    lines.extend((!rest.is_empty()).then_some(FaultLine(rest)));
    lines.sort_by_key(|it| it.first().began);
    lines
}

fn count(groups: &[&FaultGroup]) -> u64 {
    groups.iter().map(|it| it.count).sum()
}

/// The groups with each `key`, in the order of their first faults.
fn by_key<'a, K: Eq + std::hash::Hash>(
    groups: &[&'a FaultGroup],
    key: impl Fn(&'a FaultGroup) -> K,
) -> Vec<Vec<&'a FaultGroup>> {
    let (mut places, mut parts) = (FxHashMap::default(), Vec::<Vec<_>>::new());
    for &group in groups {
        let place = *places.entry(key(group)).or_insert(parts.len());
        parts.resize_with(parts.len().max(place + 1), Vec::new);
        parts[place].push(group);
    }
    parts
}

/// Moves the groups of each `key` that has enough faults from `rest` to a line.
fn split_off<'a, K: Eq + std::hash::Hash>(
    rest: &mut Vec<&'a FaultGroup>,
    lines: &mut Vec<FaultLine<'a>>,
    key: impl Fn(&'a FaultGroup) -> K,
) {
    for part in by_key(&std::mem::take(rest), key) {
        match count(&part) >= OWN_LINE {
            true => lines.push(FaultLine(part)),
            false => rest.extend(part),
        }
    }
    rest.sort_by_key(|it| it.began);
}

impl<'a> FaultLine<'a> {
    pub fn first(&self) -> &'a FaultGroup {
        self.0[0]
    }

    pub fn count(&self) -> u64 {
        count(&self.0)
    }

    pub fn took(&self) -> Nanos {
        Nanos(
            self.0
                .iter()
                .fold(0, |sum, it| it.took.0.saturating_add(sum)),
        )
    }

    /// The commonest stack, and how many of the faults have it.
    pub fn stack(&self) -> Option<(&'a Stack, u64)> {
        self.first().stack.as_ref()?;
        let commonest = self.ranked(|it| &it.stack).swap_remove(0);
        Some((commonest[0].stack.as_ref()?, count(&commonest)))
    }

    /// The groups with each `key`, those with the most faults first.
    fn ranked<K: Eq + std::hash::Hash>(
        &self,
        key: impl Fn(&'a FaultGroup) -> K,
    ) -> Vec<Vec<&'a FaultGroup>> {
        let mut parts = by_key(&self.0, key);
        parts.sort_by_key(|it| Reverse(count(it)));
        parts
    }

    /// Appends the line without its time. It says less if that makes it fit in `room` columns.
    pub fn write(&self, out: &mut Vec<u8>, room: usize) {
        let start = out.len();
        for (most, is_terse) in [(MOST_NAMES, false), (MOST_NAMES, true), (1, true)] {
            self.write_words(out, most, is_terse);
            if width(&out[start..]) <= room {
                return;
            }
            out.truncate(start);
        }
        self.write_words(out, 2, false);
    }

    /// Names at most `most` kinds of memory.
    fn write_words(&self, out: &mut Vec<u8>, most: usize, is_terse: bool) {
        digits::decimal(out, self.count());
        put(out, if is_terse { " fault" } else { " minor fault" });
        if self.count() > 1 {
            put(out, "s (");
            self.write_size(out);
            out.push(b')');
        }
        put(out, " in ");
        let memories = self.ranked(|it| &it.memory);
        let names = Vec::from_iter(memories.iter().map(|it| it[0].memory.name()));
        write_list(out, &names, most);
        let functions = self.ranked(|it| &it.function);
        let known = functions.iter().map(|it| &it[0].function);
        let function = known.clone().find(|it| **it != Function::Unknown);
        let accesses = Vec::from_iter(self.0.iter().map(|it| it.access));
        write_use(out, &accesses, function.unwrap_or(&Function::Unknown));
        if function.is_some() && functions.len() > 1 {
            put(out, if is_terse { " etc." } else { " and others" });
        }
    }

    /// Appends the size of the pages that faulted. If they are scattered over one mapping, as when
    /// each fault maps a huge page or reads ahead, it adds the size of the range that they lie in.
    fn write_size(&self, out: &mut Vec<u8>) {
        let mut words = Vec::from_iter(
            self.0
                .iter()
                .flat_map(|it| &it.pages)
                .map(|(at, bits)| (*at, *bits)),
        );
        words.sort_unstable();
        words.dedup_by(|later, kept| {
            kept.1 |= if later.0 == kept.0 { later.1 } else { 0 };
            later.0 == kept.0
        });
        let pages: u64 = words.iter().map(|it| u64::from(it.1.count_ones())).sum();
        put(out, "≥");
        write_bytes(out, pages * PAGE);
        let mapping = self.first().mapping;
        if let (Some(low), Some(high)) = (words.first(), words.last())
            && self.count() >= OWN_LINE
            && mapping.is_some()
            && self.0.iter().all(|it| it.mapping == mapping)
        {
            let range = (high.0 - low.0) * 64 + u64::from(high.1.ilog2()) + 1
                - u64::from(low.1.trailing_zeros());
            if range >= (8 * pages).max(NOTABLE_RANGE / PAGE) {
                put(out, ", across ");
                write_bytes(out, range.saturating_mul(PAGE));
            }
        }
    }
}

/// Appends a phrase such as `, written by memset`, with as much of it as is known.
pub fn write_use(out: &mut Vec<u8>, accesses: &[Option<Access>], function: &Function) {
    let verbs = [
        (Access::Read, "read"),
        (Access::Write, "written"),
        (Access::Execute, "executed"),
    ];
    let verbs = verbs
        .into_iter()
        .filter(|it| accesses.contains(&Some(it.0)));
    let mut verbs = Vec::from_iter(verbs.map(|it| it.1));
    let is_named = *function != Function::Unknown;
    if accesses.contains(&None) {
        verbs = Vec::from_iter(is_named.then_some("touched"));
    }
    if !verbs.is_empty() {
        put(out, ", ");
        put(
            out,
            &verbs.join(if verbs.len() > 2 { "/" } else { " and " }),
        );
    }
    if is_named {
        put(
            out,
            if verbs == ["executed"] {
                " at "
            } else {
                " by "
            },
        );
        function.write(out);
    }
}

/// Appends a size of at least 1 KiB. It is rounded down, so that a lower bound stays one.
fn write_bytes(out: &mut Vec<u8>, bytes: u64) {
    let step = (bytes.max(1 << 10).ilog2() / 10) as usize;
    let tenths = ((u128::from(bytes) * 10) >> (10 * step)) as u64;
    digits::decimal(out, tenths / 10);
    if step > 1 {
        out.push(b'.');
        digits::decimal(out, tenths % 10);
    }
    out.extend([b' ', b"KMGTPE"[step - 1], b'i', b'B']);
}

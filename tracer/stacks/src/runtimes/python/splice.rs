//! Inserts Python frames among the native ones, and hides the interpreter's own C frames.
//!
//! Each call of the interpreter from C runs a group of Python frames. From 3.10 on, each group has
//! an anchor: an address inside the native frame that runs it. So the group's position is known
//! even in a stripped binary.

use std::{ops::Range, rc::Rc, sync::Arc};

use rtrace_ebpf::runtimes::python::UNANCHORED;

use super::frames::PythonStack;
use crate::{intern::Interner, site::Site};
use rtrace_model::{Frame, Module, Truncation};

type Step = (u64, Rc<Site>);
/// Python frames that one call of the interpreter runs, each with its anchor.
type Group<'a> = &'a [(Option<Rc<Site>>, u64)];

fn is_interpreter(module: &Module) -> bool {
    let name = &module.name;
    name.starts_with("libpython") || name.starts_with("python") && !name.contains(".so")
}

pub fn is_evaluating(site: &Site) -> bool {
    let symbol = function(site).symbol.as_deref().unwrap_or_default();
    symbol.starts_with("_PyEval_EvalFrameDefault") || symbol == "PyEval_EvalFrameEx"
}

fn function(site: &Site) -> &Frame {
    &site.frames[site.frames.len() - 1]
}

/// Merges `python` into `native`. `cut` is the native stack's truncation, and the result is the
/// merged stack's.
pub fn splice(
    native: &mut Interner,
    python: &PythonStack,
    cut: Option<Truncation>,
    shows_all: bool,
) -> Option<Truncation> {
    let spans = Vec::from_iter(
        native
            .stack_pointers
            .windows(2)
            .map(|pair| (pair[0].0, pair[0].1..pair[1].1)),
    );
    let steps = std::mem::take(&mut native.steps);
    let is_whole = cut.is_none() && python.cut().is_none();
    let groups = own_groups(python, &steps, &spans, cut.is_none());
    let anchors = groups.iter().map(|group| group[group.len() - 1].1);
    let hosts = match anchors.clone().next() {
        Some(UNANCHORED) => by_name(&steps, &spans, groups.len(), is_whole),
        _ => by_anchor(anchors, &spans),
    };
    // A group whose native frame was not found goes right after the previous group. If the native
    // stack is truncated, it goes at the end.
    let first_own = steps
        .iter()
        .position(|(_, site)| function(site).module.as_deref().is_some_and(is_interpreter));
    let otherwise = hosts
        .last()
        .copied()
        .or(first_own)
        .filter(|_| cut.is_none())
        .unwrap_or(steps.len());
    let places = hosts.iter().copied().chain(std::iter::repeat(otherwise));
    let has_frames = groups.iter().copied().flatten().any(|it| it.0.is_some());
    let mut groups = places.zip(groups).peekable();

    // In a program that embeds the interpreter, hide only the `Py` and `_Py` functions.
    let binary = hosts
        .first()
        .and_then(|&host| function(&steps[host].1).module.clone());
    let is_interpreter_frame = |frame: &Frame| {
        let is_named_so = |name: &str| name.starts_with("Py") || name.starts_with("_Py");
        frame.module.as_ref().is_some_and(|module| {
            is_interpreter(module)
                || binary.as_ref().is_some_and(|it| Arc::ptr_eq(it, module))
                    && frame.symbol.as_deref().is_some_and(is_named_so)
        })
    };
    let hides = !shows_all && has_frames;
    for index in 0..=steps.len() {
        while let Some((_, group)) = groups.next_if(|(place, _)| *place <= index) {
            native.steps.extend(
                group
                    .iter()
                    .filter_map(|(site, _)| Some((0, site.clone()?))),
            );
        }
        if groups.peek().is_none() && python.cut().is_some() {
            return python.cut();
        }
        // Keep the thread's outermost frame, to show that the stack is complete.
        let is_first = index + 1 == steps.len() && cut.is_none();
        native.steps.extend(
            steps
                .get(index)
                .filter(|(_, site)| is_first || !hides || !is_interpreter_frame(function(site)))
                .cloned(),
        );
    }
    cut
}

/// The groups that run on this thread, innermost first.
///
/// A thread that has entered several interpreters has a state in each, and their calls can nest in
/// any order. Before Python 3.12, a sub-interpreter's state names the thread that created it, even
/// while another thread runs it. The anchors settle both.
fn own_groups<'a>(
    python: &'a PythonStack,
    steps: &[Step],
    spans: &[(usize, Range<u64>)],
    is_whole: bool,
) -> Vec<Group<'a>> {
    let split = |frames: Group<'a>| Vec::from_iter(frames.split_inclusive(|it| it.1 != 0));
    if python.state_ends.is_empty() {
        return split(&python.frames);
    }
    let ends = python
        .state_ends
        .iter()
        .copied()
        .chain([python.frames.len()]);
    let ranges = [0].into_iter().chain(ends.clone()).zip(ends);
    let states = ranges.map(|(start, end)| split(&python.frames[start..end]));
    let mut states = Vec::from_iter(states.filter(|it| !it.is_empty()));
    let anchor = |group: &Group| group[group.len() - 1].1;
    // The main interpreter comes last. If the native stack is truncated, its anchors may lie beyond.
    let main = states.pop_if(|_| !is_whole);
    let mut calls = steps.iter().filter(|it| is_evaluating(&it.1)).count();
    let mut own = Vec::new();
    for state in states.into_iter().rev() {
        let is_own = match anchor(&state[0]) {
            UNANCHORED => own.is_empty() && main.is_none() || state.len() <= calls,
            anchor => spans.iter().any(|(_, span)| span.contains(&anchor)),
        };
        if is_own {
            calls = calls.saturating_sub(state.len());
            own.push(state);
        }
    }
    let mut groups = Vec::from_iter(own.into_iter().rev().chain(main).flatten());
    if groups
        .iter()
        .all(|it| !matches!(anchor(it), 0 | UNANCHORED))
    {
        groups.sort_by_key(anchor);
    }
    groups
}

/// The index of the native step that runs each group, up to the first group that is not found.
fn by_anchor(anchors: impl Iterator<Item = u64>, spans: &[(usize, Range<u64>)]) -> Vec<usize> {
    let mut spans = spans.iter();
    anchors
        .map_while(|anchor| Some(spans.find(|(_, span)| span.contains(&anchor))?.0))
        .collect()
}

/// Finds the native steps that run Python frames by their symbol. This is for 3.9, which has no
/// anchors, and where each call of `_PyEval_EvalFrameDefault` runs one frame.
fn by_name(
    steps: &[Step],
    spans: &[(usize, Range<u64>)],
    count: usize,
    is_whole: bool,
) -> Vec<usize> {
    let size = |span: &Range<u64>| span.end.wrapping_sub(span.start);
    let named = spans
        .iter()
        .rfind(|(index, _)| is_evaluating(&steps[*index].1));
    // In a stripped binary the function's cold part has no symbol, but it has the same frame size.
    let is_cold_part = |site: &Site, span| {
        named.is_some_and(|(index, usual)| {
            let (frame, known) = (function(site), function(&steps[*index].1));
            frame.symbol.is_none() && size(span) == size(usual) && frame.module == known.module
        })
    };
    let hosts = spans.iter().filter(|(index, span)| {
        is_evaluating(&steps[*index].1) || is_cold_part(&steps[*index].1, span)
    });
    let mut hosts = Vec::from_iter(hosts.map(|(index, _)| *index));
    // The innermost call may not have pushed its Python frame yet, or may have already popped it.
    hosts.drain(..usize::from(is_whole && hosts.len() > count));
    hosts.truncate(count);
    hosts
}

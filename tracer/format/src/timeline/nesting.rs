//! Tracks each thread's open function calls, so that the timeline can indent the events inside
//! them.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use rtrace_model::{Function, Nanos, Tid};

/// Deeper calls are not indented further.
const MAX_INDENT: usize = 32;
const MAX_OPEN_CALLS: usize = 1 << 16;

#[derive(Default)]
pub struct OpenCalls(FxHashMap<Tid, Vec<OpenCall>>);

struct OpenCall {
    began: Nanos,
    position: u64,
    returns_to: u64,
    name: Arc<str>,
}

impl OpenCalls {
    #[inline]
    pub fn indent(&self, out: &mut Vec<u8>, tid: Tid) {
        if !self.0.is_empty() {
            out.resize(
                out.len() + 2 * self.0.get(&tid).map_or(0, Vec::len).min(MAX_INDENT),
                b' ',
            );
        }
    }

    /// Closes the open calls that must have ended if `function` is running, such as those unwound
    /// by an exception. Returns whether the call that started at `began` was one of them.
    pub fn unwind_to(&mut self, tid: Tid, function: &Function, began: Nanos) -> bool {
        let Some(open) = self.0.get_mut(&tid) else {
            return false;
        };
        // A tail-called function has the same stack position and return address as its caller,
        // which must stay open.
        let is_over = |it: &mut OpenCall| {
            it.position < function.position
                || it.position == function.position
                    && (it.name == function.call.name || it.returns_to != function.returns_to)
        };
        let mut was_open = false;
        while let Some(call) = open.pop_if(is_over) {
            was_open |= call.began == began;
        }
        was_open
    }

    pub fn open(&mut self, tid: Tid, function: &Function, began: Nanos) {
        let open = self.0.entry(tid).or_default();
        if open.len() < MAX_OPEN_CALLS {
            open.push(OpenCall {
                began,
                position: function.position,
                returns_to: function.returns_to,
                name: function.call.name.clone(),
            });
        }
    }

    pub fn forget(&mut self, tid: Tid) {
        self.0.remove(&tid);
    }
}

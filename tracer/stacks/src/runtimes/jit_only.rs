//! A runtime whose frames rtrace can name only from a perf map or a jitdump.

use super::interface::{JitAdvice, Runtime};

pub struct JitOnly {
    name: &'static str,
    advice: JitAdvice,
}

impl JitOnly {
    pub const fn new(
        name: &'static str,
        file_prefixes: &'static [&'static str],
        remedy: &'static str,
    ) -> Self {
        Self {
            name,
            advice: JitAdvice {
                file_prefixes,
                remedy,
            },
        }
    }
}

impl Runtime for JitOnly {
    fn name(&self) -> &'static str {
        self.name
    }

    fn jit_advice(&self) -> Option<JitAdvice> {
        Some(self.advice)
    }
}

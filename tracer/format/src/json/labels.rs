//! The members that `--tag` and `--identify` add to every JSON line.

use serde_json::{Map, Value};

use super::members::text;
use crate::value::escape;
use rtrace_model::Run;

#[derive(Clone, Debug, Default)]
pub struct Labels {
    /// The `--tag` pairs. Each value is a string.
    pub tags: Map<String, Value>,
    /// `--identify`: add `run` and `host` to every line.
    pub identify: bool,
}

impl Labels {
    /// The maximum size of the tags in bytes. They must fit in the part of a line that a syscall's
    /// members cannot use.
    pub const ROOM: usize = 1024;

    /// The `tags` member preceded by a comma, or nothing if there are no tags.
    pub fn tags_member(&self) -> Vec<u8> {
        if self.tags.is_empty() {
            return Vec::new();
        }
        format!(",\"tags\":{}", escape::json(&self.tags.clone().into())).into_bytes()
    }

    /// The `run`, `host` and `tags` members that apply, each preceded by a comma.
    pub(super) fn members(&self, run: &Run) -> Vec<u8> {
        let mut members = Vec::new();
        if self.identify {
            text(&mut members, "run", run.id.as_bytes());
            text(&mut members, "host", run.host.as_bytes());
        }
        members.extend(self.tags_member());
        members
    }
}

//! What `--tag` and `--identify` put on every line.

use serde_json::{Map, Value};

use super::members::text;
use crate::value::escape;
use rtrace_model::Run;

#[derive(Clone, Debug, Default)]
pub struct Labels {
    /// Each value is a string.
    pub tags: Map<String, Value>,
    /// Every line names its run and host.
    pub identify: bool,
}

impl Labels {
    /// The tags may take this many bytes of a line, out of what a call's members leave free.
    pub const ROOM: usize = 1024;

    /// The `tags` member after a comma, or nothing.
    pub fn tags_member(&self) -> Vec<u8> {
        if self.tags.is_empty() {
            return Vec::new();
        }
        format!(",\"tags\":{}", escape::json(&self.tags.clone().into())).into_bytes()
    }

    /// All members, each after a comma.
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

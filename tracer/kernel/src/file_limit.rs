//! The limit on open files, whose usual soft value of 1,024 is too low for many runs.

use rustix::process::{Resource, getrlimit, setrlimit};

/// Raises the soft limit to the hard limit, and returns whether it changed. A command that rtrace
/// starts still gets the original limit.
pub fn raise() -> bool {
    let mut limit = getrlimit(Resource::Nofile);
    let was_lower = limit.current != limit.maximum;
    limit.current = limit.maximum;
    was_lower && setrlimit(Resource::Nofile, limit).is_ok()
}

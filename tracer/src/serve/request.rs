//! The server's URLs: parsing one into a profile request, and the index page that lists them.

use std::time::Duration;

use hyper::{StatusCode, Uri};

use super::response::HttpRefusal;
use rtrace_analysis::profiler::ProfileKind;

pub const INDEX: &str = "/debug/pprof/";
/// The length of a profile if the URL has no `seconds`, as in Go's net/http/pprof.
const DEFAULT_SECONDS: u64 = 30;
/// The length of the profiles that the index page links to. It is short because a person is
/// waiting.
const INDEX_SECONDS: u64 = 10;

/// One profile that a client has asked for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct ProfileRequest {
    pub subject: ProfileKind,
    pub duration: Duration,
    pub flame_graph: bool,
}

const SUBJECTS: [(&str, ProfileKind, &str); 5] = [
    ("profile", ProfileKind::Cpu, "Where CPU time goes"),
    (
        "block",
        ProfileKind::Blocked,
        "Where threads sleep or wait, and for how long",
    ),
    (
        "faults",
        ProfileKind::Faults,
        "Page faults: where memory is first touched",
    ),
    (
        "heap",
        ProfileKind::Heap,
        "Memory that is allocated meanwhile, and not freed",
    ),
    (
        "allocs",
        ProfileKind::Allocs,
        "All memory that is allocated meanwhile",
    ),
];

impl ProfileRequest {
    pub(super) fn parse(uri: &Uri, max_seconds: u64) -> Result<Self, HttpRefusal> {
        let name = uri.path().strip_prefix(INDEX);
        let Some(&(_, subject, _)) = SUBJECTS.iter().find(|subject| Some(subject.0) == name) else {
            let why =
                format!("no such profile; {INDEX} has profile, block, faults, heap and allocs");
            return Err(HttpRefusal::new(StatusCode::NOT_FOUND, why));
        };
        let parameter = |name| {
            let mut pairs = uri.query()?.split('&');
            pairs.find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
        };
        let bad = |why: &str| Err(HttpRefusal::new(StatusCode::BAD_REQUEST, why));
        let seconds = match parameter("seconds").map(str::parse) {
            None => DEFAULT_SECONDS.min(max_seconds),
            Some(Ok(seconds)) if (1..=max_seconds).contains(&seconds) => seconds,
            Some(_) => {
                return bad(&format!(
                    "seconds must be a whole number from 1 to {max_seconds}, the server's --max-seconds"
                ));
            }
        };
        let flame_graph = match parameter("format") {
            None | Some("pprof") => false,
            Some("flamegraph") => true,
            Some(_) => return bad("format must be pprof or flamegraph"),
        };
        Ok(Self {
            subject,
            duration: Duration::from_secs(seconds),
            flame_graph,
        })
    }
}

pub fn index_page(target: &str, max_seconds: u64) -> String {
    let seconds = INDEX_SECONDS.min(max_seconds);
    let target = target
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let rows = SUBJECTS.map(|(name, _, meaning)| {
        format!(
            r#"<tr><th>{name}<td>{meaning}
<td><a href="{name}?seconds={seconds}&amp;format=flamegraph">flame graph</a>
<td><a href="{name}?seconds={seconds}">pprof</a>
"#
        )
    });
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark">
<title>rtrace: {target}</title>
<style>
body {{ font: 16px/1.5 system-ui; max-width: 50em; margin: 2em auto; padding: 0 1em }}
th, td {{ text-align: left; padding: .3em 1.5em .3em 0 }}
</style>
<h1>Profiles of {target}</h1>
<p>Each link watches for {seconds} seconds before it answers. Change <code>seconds</code> in the
address for up to {max_seconds}. Nothing is attached between requests.
<table>
{}</table>
<p><code>go tool pprof</code> reads the pprof addresses directly.
"#,
        rows.concat()
    )
}

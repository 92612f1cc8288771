//! Runs and reads JSON traces. Parsing a trace also checks the rules that hold for every JSON
//! stream, so every test that reads one checks them.

use super::{Finished, Process, Scratch, rtrace};
use rustix::process::Signal;
use serde_json::Value;
use std::collections::HashMap;
use std::fs;
use std::mem::{Discriminant, discriminant};

/// Traces `command` until it exits. The command must succeed, and no event may be lost.
#[track_caller]
pub fn trace(options: &str, command: &[&str]) -> Trace {
    Live::start(options, command).finish().complete()
}

/// Traces `command`, which must succeed, in a text format. Returns the trace, and the run's status,
/// stdout and stderr.
#[track_caller]
pub fn text_trace(options: &str, command: &[&str]) -> (String, Finished) {
    let scratch = Scratch::new();
    let run = super::run(&format!("-o {} {options}", scratch.path("trace")), command).succeeded();
    (fs::read_to_string(scratch.path("trace")).unwrap(), run)
}

/// The only line of `text` that contains `part`.
#[track_caller]
pub fn line_with<'a>(text: &'a str, part: &str) -> &'a str {
    match text
        .lines()
        .filter(|line| line.contains(part))
        .collect::<Vec<_>>()[..]
    {
        [line] => line,
        ref found => panic!("{} lines have {part} in:\n{text}", found.len()),
    }
}

/// The value of a hex string.
#[track_caller]
pub fn address(value: &Value) -> i64 {
    let digits = value.as_str().and_then(|text| text.strip_prefix("0x"));
    let number = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok());
    number.unwrap_or_else(|| panic!("{value} is not an address")) as i64
}

/// When a line's event began, in nanoseconds since 1970.
pub fn began(line: &Value) -> i64 {
    let time: jiff::Timestamp = line["ts"].as_str().unwrap().parse().unwrap();
    time.as_nanosecond() as i64
}

/// The wall clock, in the unit of [`began`].
pub fn now() -> i64 {
    jiff::Timestamp::now().as_nanosecond() as i64
}

/// Whether a line's `truncated` or `unreadable` list names the argument `key`, or a part of it.
pub fn lists(line: &Value, list: &str, key: &str) -> bool {
    let mut names = line[list]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    names.any(|name| name.split(['.', '[']).any(|step| step == key))
}

/// An rtrace that is writing JSON to a file.
pub struct Live {
    pub rtrace: Process,
    scratch: Scratch,
}

impl Live {
    pub fn start(options: &str, command: &[&str]) -> Self {
        Self::start_under(&[], options, command)
    }

    /// Starts rtrace through a wrapper program, such as `unshare`.
    pub fn start_under(wrapper: &[&str], options: &str, command: &[&str]) -> Self {
        let scratch = Scratch::new();
        let options = format!("--json -o {} {options}", scratch.path("trace"));
        let mut rtrace = rtrace(&options, command);
        if !wrapper.is_empty() {
            let mut wrapped = super::command(wrapper);
            wrapped.arg(rtrace.get_program()).args(rtrace.get_args());
            rtrace = wrapped;
        }
        Self {
            rtrace: Process::start(&mut rtrace),
            scratch,
        }
    }

    /// Starts rtrace on the target that `options` names, and waits until tracing has begun.
    #[track_caller]
    pub fn attach(options: &str) -> Self {
        let mut live = Self::start(options, &[]);
        live.wait_for("the start line", |line| line["type"] == "start");
        live
    }

    /// Waits for a line that `matches`.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, matches: impl Fn(&Value) -> bool) -> Value {
        let mut seen = 0;
        self.rtrace.wait_for(what, |_| {
            let text = self.scratch.read("trace");
            let whole = text.rfind('\n').map_or(0, |end| end + 1);
            let new = text.get(seen..whole).unwrap_or_default();
            seen = whole;
            new.lines()
                .filter_map(|line| serde_json::from_str(line).ok())
                .find(&matches)
        })
    }

    /// Sends SIGTERM, and returns the finished trace. Ctrl-C would drop the backlog that a busy
    /// machine leaves.
    #[track_caller]
    pub fn terminate(self) -> Trace {
        self.rtrace.signal(Signal::TERM);
        self.finish()
    }

    /// Sends SIGINT as Ctrl-C would, and returns the finished trace.
    #[track_caller]
    pub fn interrupt(self) -> Trace {
        self.rtrace.signal(Signal::INT);
        self.finish()
    }

    #[track_caller]
    pub fn finish(self) -> Trace {
        let run = self.rtrace.finish();
        let text = fs::read_to_string(self.scratch.path("trace"));
        Trace::parse(
            &text.unwrap_or_else(|error| panic!("no UTF-8 trace: {error}: {run:?}")),
            run,
        )
    }
}

pub struct Trace {
    pub lines: Vec<Value>,
    /// rtrace's exit status, and the stdout and stderr of rtrace and the command.
    pub run: Finished,
}

impl Trace {
    #[track_caller]
    pub fn parse(text: &str, run: Finished) -> Self {
        assert!(
            text.ends_with('\n'),
            "the trace does not end on a whole line: {run:?}"
        );
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|e| panic!("{e}: {line}"));
        let trace = Self {
            lines: text.lines().map(parse).collect(),
            run,
        };
        trace.check();
        trace
    }

    fn check(&self) {
        let (start, end) = (&self.lines[0], self.lines.last().unwrap());
        assert!(start["type"] == "start" && start["schema"] == 1, "{start}");
        assert_eq!(end["type"], "end", "{:?}", self.run);
        assert_eq!(
            end["lost"],
            self.lost_of(|_| true),
            "`end` disagrees with the `lost` lines"
        );
        let mut types = HashMap::new();
        for (seq, line) in (start["seq"].as_u64().unwrap()..).zip(&self.lines) {
            assert_eq!(line["seq"], seq, "{line}");
            let ts = line["ts"].as_str().unwrap_or_default();
            assert!(ts.len() == 30 && ts.ends_with('Z'), "{line}");
            check_types(&mut String::new(), line, &mut types);
        }
    }

    #[track_caller]
    pub fn complete(self) -> Self {
        assert_eq!(self.run.status, 0, "{:?}", self.run);
        assert!(self.of("lost").is_empty(), "{:?}", self.of("lost"));
        self
    }

    /// The number that the command printed as `name=NUMBER`.
    #[track_caller]
    pub fn fact(&self, name: &str) -> i64 {
        self.run.fact(name)
    }

    /// The lines of one `type`.
    pub fn of(&self, kind: &str) -> Vec<&Value> {
        self.lines
            .iter()
            .filter(|line| line["type"] == kind)
            .collect()
    }

    /// The `syscall` lines with this name.
    pub fn calls(&self, name: &str) -> Vec<&Value> {
        self.of("syscall")
            .into_iter()
            .filter(|line| line["name"] == name)
            .collect()
    }

    /// The names of all calls, in order.
    pub fn names(&self) -> Vec<&str> {
        self.of("syscall")
            .iter()
            .map(|line| line["name"].as_str().unwrap())
            .collect()
    }

    /// The only call with this name.
    #[track_caller]
    pub fn call(&self, name: &str) -> &Value {
        self.call_where(name, |_| true)
    }

    /// The only call with this name that `matches`.
    #[track_caller]
    pub fn call_where(&self, name: &str, matches: impl Fn(&Value) -> bool) -> &Value {
        let calls = self.calls(name);
        match calls
            .iter()
            .filter(|call| matches(call))
            .collect::<Vec<_>>()[..]
        {
            [call] => call,
            ref found => {
                let shown: String = calls
                    .iter()
                    .take(20)
                    .map(|call| format!("\n{call}"))
                    .collect();
                panic!("{} calls of {name} match, among:{shown}", found.len())
            }
        }
    }

    /// The `close` calls with which tests/programs/puppet.c marks the trace.
    pub fn marks(&self) -> Vec<&Value> {
        let is_mark = |call: &&Value| call["args"]["fd"].as_i64() >= Some(1000);
        self.calls("close").into_iter().filter(is_mark).collect()
    }

    /// The threads that made the [`marks`](Self::marks).
    pub fn markers(&self) -> Vec<i64> {
        self.marks()
            .iter()
            .map(|mark| mark["tid"].as_i64().unwrap())
            .collect()
    }

    /// How many events of this `type` were reported lost.
    pub fn lost(&self, kind: &str) -> i64 {
        self.lost_of(|line| line["kind"] == kind)
    }

    fn lost_of(&self, matches: impl Fn(&Value) -> bool) -> i64 {
        let lines = self.of("lost").into_iter().filter(|line| matches(line));
        lines.map(|line| line["count"].as_i64().unwrap()).sum()
    }
}

/// Checks that each key path has one type, that no key has a dot, and that integers fit an `i64`.
fn check_types(path: &mut String, value: &Value, types: &mut HashMap<String, Discriminant<Value>>) {
    if value.is_null() {
        return;
    }
    match types.get(path) {
        Some(&first) => assert!(first == discriminant(value), "{path} changes type: {value}"),
        None => drop(types.insert(path.clone(), discriminant(value))),
    }
    let length = path.len();
    let mut descend = |step: &str, inner| {
        path.extend([".", step]);
        check_types(path, inner, types);
        path.truncate(length);
    };
    match value {
        Value::Array(items) => items.iter().for_each(|item| descend("[]", item)),
        Value::Object(fields) => fields.iter().for_each(|(key, field)| {
            assert!(!key.contains('.'), "the key {key} has a dot");
            descend(key, field);
        }),
        Value::Number(number) => assert!(number.is_i64() || number.is_f64(), "{path}: {number}"),
        _ => {}
    }
}

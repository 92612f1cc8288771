//! Counts the lines of a trace of tests/programs/load.c as they arrive, since the trace may be too
//! long to store.

use crate::harness::*;
use memchr::memmem::Finder;
use rustc_hash::FxHashMap;
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::ops::RangeInclusive;
use std::process::ChildStdout;
use std::thread::{self, JoinHandle};

/// Options that trace the program's numbered `lseek` calls, and the one signal that it counts.
const OPTIONS: &str = "--json -e trace=lseek -e signal=!SIGCHLD --spool 64M";

/// An rtrace whose output is being counted.
pub struct Audited {
    pub rtrace: Process,
    reader: JoinHandle<Audit>,
}

impl Audited {
    /// Attaches rtrace to `target`, and returns once tracing has begun.
    pub fn attach(options: &str, target: &Process) -> Self {
        Self::start(&mut rtrace(
            &format!("{OPTIONS} {options} -p {}", target.pid()),
            &[],
        ))
    }

    /// Like [`attach`](Self::attach), but starts rtrace in `cgroup`.
    pub fn attach_from(cgroup: &str, target: &Process) -> Self {
        let (rtrace, pid) = (binary(), target.pid());
        let script = format!("echo $$ >{cgroup}/cgroup.procs; exec {rtrace} {OPTIONS} -p {pid}");
        Self::start(&mut command(&["sh", "-c", &script]))
    }

    fn start(command: &mut std::process::Command) -> Self {
        let (rtrace, output) = Process::piped(command);
        let mut output = BufReader::with_capacity(1 << 20, output);
        assert!(output.skip_until(b'\n').unwrap() > 0, "{}", rtrace.stderr());
        Self {
            rtrace,
            reader: thread::spawn(|| Audit::read(output)),
        }
    }

    pub fn finish(self) -> Audit {
        let audit = self.reader.join().unwrap();
        self.rtrace.finish().succeeded();
        audit
    }
}

#[derive(Debug, Default)]
pub struct Audit {
    /// The number of lines of each `type`.
    shown: BTreeMap<String, i64>,
    /// The number of lost events, by `kind` and `cause`.
    lost: BTreeMap<(String, String), i64>,
    /// The range of the sequence numbers that the program passed in its traced calls.
    pub numbers: Option<RangeInclusive<i64>>,
}

impl Audit {
    /// Counts the lines of `output`, and checks that each thread's calls are in order.
    fn read(mut output: BufReader<ChildStdout>) -> Self {
        let [call, tid, offset] =
            [r#""type":"syscall""#, r#""tid":"#, r#""offset":"#].map(Finder::new);
        let (mut audit, mut calls, mut latest) = (Self::default(), 0, FxHashMap::default());
        let mut line = Vec::new();
        while output.read_until(b'\n', &mut line).unwrap() > 0 {
            // Parsing each call as JSON would make this reader the bottleneck, and not rtrace.
            if call.find(&line).is_some() {
                let number = number_after(&offset, &line);
                let before = latest.insert(number_after(&tid, &line), number);
                assert!(
                    before < Some(number),
                    "out of order: {}",
                    line.escape_ascii()
                );
                let first = audit.numbers.map_or(number, |numbers| *numbers.start());
                audit.numbers = Some(first..=number);
                calls += 1;
            } else {
                audit.count(&serde_json::from_slice(&line).unwrap());
            }
            line.clear();
        }
        audit.shown.insert("syscall".into(), calls);
        assert_eq!(audit.shown("end"), 1);
        audit
    }

    fn count(&mut self, line: &Value) {
        let text = |key| line[key].as_str().unwrap().to_owned();
        *self.shown.entry(text("type")).or_default() += 1;
        if line["type"] == "lost" {
            let count = line["count"].as_i64().unwrap();
            *self.lost.entry((text("kind"), text("cause"))).or_default() += count;
        }
    }

    pub fn shown(&self, kind: &str) -> i64 {
        self.shown.get(kind).copied().unwrap_or(0)
    }

    pub fn lost(&self, kind: &str) -> i64 {
        self.lost
            .iter()
            .filter(|((lost, _), _)| lost == kind)
            .map(|(_, count)| count)
            .sum()
    }

    /// Checks that the shown and the lost events add up to the program's own counts.
    #[track_caller]
    pub fn assert_accounts_for(&self, program: &Finished) {
        let tasks = program.fact("tasks");
        let made = [
            ("syscall", program.fact("calls")),
            ("signal", program.fact("signals")),
            ("fork", tasks),
            ("exit", tasks + 1),
        ];
        for (kind, made) in made.into_iter().filter(|&(_, made)| made > 0) {
            println!(
                "  {kind:8} {made:>10} made {:>10} shown {:>10} lost",
                self.shown(kind),
                self.lost(kind)
            );
        }
        for (kind, made) in made {
            assert_eq!(self.shown(kind) + self.lost(kind), made, "{kind}: {self:?}");
        }
    }
}

fn number_after(key: &Finder, line: &[u8]) -> i64 {
    let start = key
        .find(line)
        .unwrap_or_else(|| panic!("{}", line.escape_ascii()))
        + key.needle().len();
    let digits = line[start..]
        .iter()
        .take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |number, digit| number * 10 + i64::from(digit - b'0'))
}

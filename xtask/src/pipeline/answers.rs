//! Computes from the trace files what OpenSearch should answer, and compares its answers with that.

use super::examples;
use super::host::HOSTS;
use super::store::Store;
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// The result of two nested aggregations: a number for each pair of outer and inner bucket keys.
type Table = BTreeMap<(String, String), u64>;

#[derive(Default)]
pub struct Written {
    pub lines: u64,
    files: u64,
    bytes: u64,
    calls: BTreeSet<String>,
    by_host_and_type: Table,
    failed_opens: Table,
    longest: Table,
}

impl Written {
    pub fn add(&mut self, file: &Path) -> Result<()> {
        let content = fs::read_to_string(file)?;
        self.files += 1;
        self.bytes += content.len() as u64;
        for line in content.lines() {
            let line: Value = serde_json::from_str(line)?;
            let (host, kind, name) = (
                text(&line["host"]),
                text(&line["type"]),
                text(&line["name"]),
            );
            self.lines += 1;
            if matches!(&*name, "open" | "openat" | "openat2" | "creat") && line["ret"] == -1 {
                let file = text(&line["args"]["path"]);
                *self.failed_opens.entry((host.clone(), file)).or_default() += 1;
            }
            if kind == "syscall" {
                self.calls.insert(name.clone());
                let longest = self
                    .longest
                    .entry((text(&line["tags"]["service"]), name))
                    .or_default();
                *longest = line["dur_ns"].as_u64().unwrap_or(0).max(*longest);
            }
            *self.by_host_and_type.entry((host, kind)).or_default() += 1;
        }
        Ok(())
    }

    pub fn compare(&self, store: &Store) -> Result<()> {
        let search = |query: &str| store.ask("POST", "rtrace-*/_search", query);
        let types = json!({ "types": { "terms": { "field": "type", "size": 100 } } });
        let query = json!({ "size": 0, "aggs": { "hosts": { "terms": { "field": "host" }, "aggs": types } } });
        let stored = table(
            &search(&query.to_string())?,
            ["hosts", "types"],
            "/doc_count",
        );
        let (lines, files, calls) = (self.lines, self.files, self.calls.len());
        ensure!(
            stored == self.by_host_and_type,
            "stored: {stored:?}; written: {:?}",
            self.by_host_and_type
        );
        ensure!(
            store.count()? == lines,
            "the store has documents that are in no file"
        );
        println!(
            "{lines} lines of {calls} different calls, in {files} files: all stored once, none rejected"
        );

        println!("which host fails to open which file:");
        let answer = search(&examples::read("failed-opens.json")?)?;
        let answer = table(&answer, ["hosts", "files"], "/doc_count");
        check(&answer, &self.failed_opens)?;
        for (host, _) in HOSTS {
            let expected = (host.to_owned(), format!("/etc/{host}.conf"));
            let count = answer
                .get(&expected)
                .with_context(|| format!("no {expected:?}"))?;
            println!("  {host:<6} {:<18} {count} times", expected.1);
        }

        println!("the slowest calls by service:");
        let answer = search(&examples::read("slowest-calls.json")?)?;
        let answer = table(&answer, ["services", "calls"], "/longest_ns/value");
        check(&answer, &self.longest)?;
        for ((service, call), nanos) in &answer {
            println!("  {service:<6} {call:<18} {:.1} ms", *nanos as f64 / 1e6);
        }

        store.ask("POST", "rtrace-*/_forcemerge?max_num_segments=1", "")?;
        store.count()?;
        store.ask("POST", "rtrace-*/_flush", "")?;
        let sizes = store.ask("GET", "rtrace-*/_stats/store", "")?;
        let stored = sizes["_all"]["primaries"]["store"]["size_in_bytes"].as_u64();
        let stored = stored.context("the index has no size")?;
        println!(
            "bytes an event: {} in the files, {} in the index",
            self.bytes / lines,
            stored / lines
        );
        Ok(())
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// The number at `pointer` in each bucket of two nested aggregations.
fn table(answer: &Value, [outer, inner]: [&str; 2], pointer: &str) -> Table {
    let buckets = |of: &Value| of["buckets"].as_array().cloned().unwrap_or_default();
    let mut table = Table::new();
    for first in buckets(&answer["aggregations"][outer]) {
        for second in buckets(&first[inner]) {
            let number = second
                .pointer(pointer)
                .and_then(Value::as_f64)
                .unwrap_or(0.0);
            table.insert((text(&first["key"]), text(&second["key"])), number as u64);
        }
    }
    table
}

/// Checks a top-N `answer` against the files. Its numbers must be right, and it may omit an entry
/// only if that is no larger than every entry that it gives for the same outer key.
fn check(answer: &Table, written: &Table) -> Result<()> {
    for (key, number) in written {
        let rivals = answer.iter().filter(|(other, _)| other.0 == key.0);
        let least = rivals.map(|(_, number)| number).min();
        let is_right = match answer.get(key) {
            Some(given) => given == number,
            None => least >= Some(number),
        };
        ensure!(
            is_right,
            "the files have {number} for {key:?}, and the store {:?}",
            answer.get(key)
        );
    }
    Ok(())
}

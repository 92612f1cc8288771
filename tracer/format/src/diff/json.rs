//! The differences in what two runs did, as members of a JSON document.

use std::{
    io::{self, Write},
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::words::{errno_name, signal_name};
use crate::value::escape;
use rtrace_analysis::diff::{Difference, Differing, Weight};

pub fn ending(status: ExitStatus) -> Value {
    match status.signal() {
        Some(signal) => json!({"signal": signal_name(signal)}),
        None => json!({"status": status.code()}),
    }
}

/// Writes the value of `differences`, which are those of calls, and then the members `contents`,
/// `programs` and `first`.
pub fn write_differences(all: &[Difference], most: usize, out: &mut impl Write) -> io::Result<()> {
    let lists = [
        ("call", "["),
        ("content", r#","contents":["#),
        ("program", r#","programs":["#),
    ];
    for (wanted, start) in lists {
        write!(out, "{start}")?;
        // There may be millions of differences, so write them one at a time.
        let listed = all.iter().filter(|it| kind(it) == wanted);
        for (index, difference) in listed.take(most).enumerate() {
            let comma = if index == 0 { "" } else { "," };
            write!(out, "{comma}{}", escape::json(&object(difference)))?;
        }
        write!(out, "]")?;
    }
    let first = all.first().filter(|it| it.weight == Weight::Matters);
    write!(
        out,
        r#","first":{}"#,
        escape::json(&first.map(object).into())
    )
}

fn kind(difference: &Difference) -> &'static str {
    match difference.subject {
        Differing::Call(_) => "call",
        Differing::Content(_) => "content",
        Differing::Program(..) => "program",
    }
}

fn object(difference: &Difference) -> Value {
    let (path, mut object) = match &difference.subject {
        Differing::Call(call) => {
            let outcome = |(errno, count): (Option<u16>, _)| json!({"errno": errno.map(errno_name), "count": count});
            let [a, b] = call
                .outcomes()
                .map(|it| Value::from_iter(it.into_iter().map(outcome)));
            (call.path, json!({"name": call.name, "a": a, "b": b}))
        }
        Differing::Content(change) => {
            let object = json!({
                "size": change.files.map(|it| it.size),
                "modified": change.files.map(|it| it.modified_seconds),
                "differs_at": change.first_difference(),
            });
            (change.path, object)
        }
        Differing::Program(path, statuses) => {
            let ends = statuses
                .each_ref()
                .map(|it| Value::from_iter(it.iter().copied().map(ending)));
            (*path, json!({"exits": ends}))
        }
    };
    object["kind"] = kind(difference).into();
    object["matters"] = (difference.weight == Weight::Matters).into();
    object["path"] = (!path.is_empty())
        .then(|| String::from_utf8_lossy(path))
        .into();
    if str::from_utf8(path).is_err() {
        object["path_b64"] = BASE64_STANDARD.encode(path).into();
    }
    object
}

//! The first entry of a recording: the run, and how much of each call was captured, as JSON.

use serde_json::{Value, json};

use rtrace_model::{Abi, Nanos, Run};

/// How much of each syscall was captured. A replay can show less than this, but not more.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct CapturedDetail {
    /// The most bytes of a string (`-s`).
    pub string_limit: usize,
    /// The most elements of an array, if that is more than `string_limit`.
    pub array_limit: usize,
    /// The most bytes of a socket's buffer, if that is more than `string_limit`.
    pub socket_limit: usize,
    /// Recorded with `-v`.
    pub verbose: bool,
    /// Every syscall was recorded.
    pub has_all_calls: bool,
    /// Some processes were already running when the recording began.
    pub attached: bool,
}

pub fn write(run: &Run, captured: Option<CapturedDetail>) -> String {
    let calls = captured.map(|it| {
        json!({
            "string_limit": it.string_limit,
            "array_limit": it.array_limit,
            "socket_limit": it.socket_limit,
            "verbose": it.verbose,
            "all": it.has_all_calls,
            "attached": it.attached,
        })
    });
    let facts = json!({
        "run": run.id,
        "host": run.host,
        "kernel": run.kernel,
        "abi": run.abi.name(),
        "began_ns": run.began.0,
        "wall_ns": run.wall.0,
        "sampled": run.sampled.first(),
        "also_sampled": run.sampled.get(1..).unwrap_or_default(),
        "tracepoints": run.tracepoints,
        "calls": calls,
        "sources": run.sources,
    });
    facts.to_string()
}

pub fn read(bytes: &[u8]) -> Option<(Run, Option<CapturedDetail>)> {
    // Limit the length, since parsed JSON takes many times the memory of its text.
    let facts: Value = serde_json::from_slice(bytes.get(..bytes.len().min(1 << 20))?).ok()?;
    let text = |key: &str| facts[key].as_str().map(str::to_owned);
    let run = Run {
        id: text("run")?,
        host: text("host")?,
        kernel: text("kernel")?,
        abi: Abi::ALL
            .into_iter()
            .find(|abi| facts["abi"] == abi.name())?,
        began: Nanos(facts["began_ns"].as_u64()?),
        wall: Nanos(facts["wall_ns"].as_u64()?),
        sampled: text("sampled")
            .into_iter()
            .chain(
                serde_json::from_value::<Vec<_>>(facts["also_sampled"].clone()).unwrap_or_default(),
            )
            .collect(),
        tracepoints: serde_json::from_value(facts["tracepoints"].clone()).unwrap_or_default(),
        sources: serde_json::from_value(facts["sources"].clone()).unwrap_or_default(),
    };
    let calls = &facts["calls"];
    let captured = calls["string_limit"].as_u64().map(|limit| CapturedDetail {
        string_limit: limit as usize,
        array_limit: calls["array_limit"].as_u64().unwrap_or(0) as usize,
        socket_limit: calls["socket_limit"].as_u64().unwrap_or(0) as usize,
        verbose: calls["verbose"] == true,
        has_all_calls: calls["all"] == true,
        attached: calls["attached"] == true,
    });
    Some((run, captured))
}

//! `rtrace doctor`.

use std::io::Write;

use anyhow::Result;

use crate::{
    capture::{CallCapture, CaptureSettings},
    failure::{describe, printable},
    kernel::checkup,
    session::{RunScope, Session},
    syscall::Detail,
    writer::destination::print,
};

/// Exits with 0 if tracing works, and 1 if it does not.
pub fn run() -> Result<u8> {
    let mut findings = checkup::for_tracing();
    if findings.iter().all(|(_, found)| found.is_ok()) {
        findings.push(("eBPF programs", load_programs()));
    }
    let traces = findings.iter().all(|(_, found)| found.is_ok());
    findings.extend(checkup::for_profiling());
    let samples = findings
        .iter()
        .any(|(name, found)| *name == checkup::SAMPLING && found.is_ok());
    print(|out| {
        for (name, found) in &findings {
            let (mark, text) = match found {
                Ok(text) => ("ok", text.clone()),
                Err(error) => ("NO", describe(error)),
            };
            let text = printable(&text).replace("; try: ", &format!("\n{:25}try: ", ""));
            writeln!(out, "{mark}  {name:<20} {text}")?;
        }
        let verdict = match (traces, samples) {
            (true, true) => "Tracing, sampling and counting work here.",
            (true, false) => "Tracing works here, but sampling and counting do not.",
            (false, true) => {
                "Tracing does not work here. `rtrace stat` and `rtrace record` work on your own commands."
            }
            (false, false) => {
                "Neither tracing nor sampling works here. Recordings can still be read."
            }
        };
        writeln!(out, "\n{verdict}")
    })?;
    Ok(u8::from(!traces))
}

/// The checks can all pass where a security module or the verifier still says no.
fn load_programs() -> Result<String> {
    let settings = CaptureSettings {
        calls: Some(CallCapture::new(&Detail::default(), &|_| true)),
        ..CaptureSettings::default()
    };
    Session::open(RunScope::default(), &settings)?;
    Ok("load and attach".into())
}

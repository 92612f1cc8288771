//! The sender of a signal, across pid and user namespaces.

use crate::harness::*;

#[test]
fn an_ignored_signal_has_the_sender_that_a_queued_one_would() {
    let trace = trace("-e kill", &[&program("senders")]);
    let signals = trace.of("signal");
    let named = |name: &'static str| signals.iter().filter(move |line| line["signal"] == name);
    for (field, fact) in [("si_pid", "pid"), ("si_uid", "uid")] {
        let shown = named("SIGCONT").map(|line| line["info"][field].as_i64().unwrap());
        assert_eq!(Vec::from_iter(shown), trace.run.facts(fact), "{field}");
    }
    assert!(named("SIGCONT").all(|line| line["info"]["si_code"] == "SI_USER"));
    let pipe = named("SIGPIPE").next().unwrap();
    assert_eq!(pipe["sender_pid"], trace.fact("writer"));
}

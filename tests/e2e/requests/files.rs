//! A handler's syscalls on files, whose arguments are captured only if they block.

mod host {
    use crate::harness::{Scratch, program, trace};

    #[test]
    fn a_blocked_open_is_named_by_its_path() {
        let scratch = Scratch::new();
        let fifo = scratch.path("fifo");
        let trace = trace("--requests", &[&program("slow_open"), &fifo]);
        let requests = trace.of("request");
        let served = requests.iter().find(|it| it["role"] == "server").unwrap();
        let causes = served["causes"].as_array().unwrap();
        let is_the_open =
            |it: &&serde_json::Value| it["kind"] == "blocked" && it["call"] == "openat";
        assert_eq!(causes.iter().find(is_the_open).unwrap()["object"], fifo);
    }

    #[test]
    fn a_summary_loses_nothing_by_leaving_them_out() {
        let scratch = Scratch::new();
        let command = [&program("slow_open")[..], &scratch.path("fifo")];
        let trace = trace("--requests -c --fail-on-loss", &command);
        let rows = trace.of("summary");
        assert_eq!(rows.len(), 2);
        for row in rows {
            assert!(row["name"] == "GET /report" && row["calls"] == 1, "{row}");
        }
    }
}

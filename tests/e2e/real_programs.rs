//! Everyday programs, whose calls must all be decoded in full.

use crate::harness::*;
use serde_json::Value;

#[track_caller]
fn assert_decoded(trace: &Trace) {
    for call in trace.of("syscall") {
        assert!(
            !call["name"].as_str().unwrap().starts_with("syscall_"),
            "{call}"
        );
        assert!(call["args"].is_object(), "{call}");
        assert!(
            call.get("unreadable").is_none() || call["errno"].is_string(),
            "{call}"
        );
    }
}

fn with_path<'a>(trace: &'a Trace, path: &str) -> Vec<&'a Value> {
    trace
        .of("syscall")
        .into_iter()
        .filter(|call| call["args"]["path"] == path)
        .collect()
}

#[test]
fn a_pipeline_shows_its_data_at_each_stage() {
    let scratch = Scratch::new();
    let file = scratch.write("words", "quiet words\n");
    let script = format!("dd if={file} 2>/dev/null | tr a-z A-Z");
    let trace = trace("", &["sh", "-c", &script]);
    assert_decoded(&trace);
    let stage = |name, data: &str| -> Vec<&Value> {
        trace
            .calls(name)
            .into_iter()
            .filter(|call| call["args"]["buf"] == data)
            .collect()
    };
    let reads = stage("read", "quiet words\n");
    assert!(
        reads.len() == 2 && reads[0]["pid"] != reads[1]["pid"],
        "{reads:?}"
    );
    assert_eq!(stage("write", "quiet words\n")[0]["pid"], reads[0]["pid"]);
    assert_eq!(stage("write", &trace.run.stdout)[0]["pid"], reads[1]["pid"]);
    assert_eq!(with_path(&trace, &file).len(), 1);
}

mod host {
    use super::*;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread;

    #[test]
    fn ls_shows_the_size_of_each_file() {
        let scratch = Scratch::new();
        let file = scratch.write("sized", [0; 4321]);
        let trace = trace("", &["ls", "-l", scratch.folder()]);
        assert_decoded(&trace);
        let stat = with_path(&trace, &file)[0];
        assert!(stat["args"].to_string().contains("size\":4321"), "{stat}");
    }

    #[test]
    fn cat_shows_what_it_read_and_which_file_is_missing() {
        let scratch = Scratch::new();
        let (file, absent) = (scratch.write("file", "content\n"), scratch.path("absent"));
        let trace = Live::start("", &["cat", "-n", &file, &absent]).finish();
        assert_eq!(trace.run.status, 1);
        assert_decoded(&trace);
        let read = trace.call_where("read", |call| call["args"]["buf"] == "content\n");
        assert_eq!(read["args"]["fd"], with_path(&trace, &file)[0]["ret"]);
        assert_eq!(with_path(&trace, &absent)[0]["errno"], "ENOENT");
    }

    #[test]
    fn python_is_decoded() {
        let script = "import os; print(f'fd={os.open(\"/dev/null\", os.O_WRONLY | os.O_APPEND)}')";
        let trace = trace("", &["/usr/bin/python3", "-c", script]);
        assert_decoded(&trace);
        let open = trace.call_where("openat", |call| call["args"]["path"] == "/dev/null");
        assert_eq!(open["ret"], trace.fact("fd"));
        assert_eq!(
            open["args"]["flags"],
            serde_json::json!(["O_WRONLY", "O_APPEND", "O_CLOEXEC"])
        );
    }

    #[test]
    fn curl_shows_the_address_the_request_and_the_reply() {
        const REPLY: &str = "HTTP/1.0 200 OK\r\n\r\nbody";
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let request = thread::spawn(move || {
            let mut client = BufReader::new(listener.accept().unwrap().0);
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") && client.read_line(&mut request).unwrap() > 0 {}
            client.get_mut().write_all(REPLY.as_bytes()).unwrap();
            request
        });
        let url = format!("http://{server}/page");
        let trace = trace(
            "-s 999",
            &["curl", "-q", "--silent", "--noproxy", "*", &url],
        );
        assert_decoded(&trace);
        let connect = trace.call_where("connect", |call| {
            call["args"]["sockaddr"]
                .to_string()
                .contains("\"127.0.0.1\"")
        });
        assert!(
            connect["args"]["sockaddr"]
                .to_string()
                .contains(&server.port().to_string())
        );
        assert_eq!(trace.call("sendto")["args"]["buf"], request.join().unwrap());
        trace.call_where("recvfrom", |call| call["args"]["buf"] == REPLY);
    }
}

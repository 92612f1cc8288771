//! `--debuginfod`, against elfutils' server on loopback.

mod host {
    use crate::harness::{Finished, Process, Scratch, command, shell};
    use crate::stacks::host::prepare;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::{fs, thread};

    const TRACE: &str = "-k -e trace=getppid ./app";
    const NAMED: &str = "at folded (inlined) ";

    /// A folder in which `served` holds the unstripped program, and `app` is a stripped copy.
    fn stripped() -> Scratch {
        let scratch = Scratch::new();
        prepare(
            &scratch,
            "mkdir served; build served/whole; strip served/whole -o app",
        );
        scratch
    }

    fn rtrace_with(scratch: &Scratch, urls: &str, options: &str) -> Finished {
        shell(&format!(
            "cd {}; no_proxy='*' DEBUGINFOD_URLS='{urls}' DEBUGINFOD_CACHE_PATH=cache $RTRACE {options}",
            scratch.folder()
        ))
    }

    /// Runs `script` beside a debuginfod server. The server cannot be told which address to listen
    /// on, so both run in a network namespace that has only loopback.
    fn with_server(scratch: &Scratch, script: &str) -> Finished {
        let whole = format!(
            "ip link set lo up; cd {}
             export no_proxy='*' DEBUGINFOD_CACHE_PATH=$PWD/cache
             DEBUGINFOD_URLS= debuginfod -p 8002 -d :memory: -F served 2> log & trap \"kill $!\" EXIT
             export DEBUGINFOD_URLS=http://127.0.0.1:8002
             id=$(readelf -n served/whole | sed -n 's/.*Build ID: //p')
             until curl -sfo /dev/null $DEBUGINFOD_URLS/buildid/$id/debuginfo; do sleep 0.1; done
             {script}",
            scratch.folder()
        );
        let mut unshare = command(&["unshare", "-n", "sh", "-ec", &whole]);
        Process::start(unshare.env("RTRACE", crate::harness::binary()))
            .finish()
            .succeeded()
    }

    #[test]
    fn a_stripped_program_gets_its_lines_only_with_the_flag_and_then_from_the_cache() {
        let scratch = stripped();
        let script = format!(
            "$RTRACE -o without {TRACE}; test ! -e cache; $RTRACE --debuginfod -o with {TRACE}"
        );
        with_server(&scratch, &script);
        assert!(scratch.read("without").contains("at app+0x"));
        assert!(
            scratch.read("with").contains(NAMED),
            "{}",
            scratch.read("with")
        );
        let offline = rtrace_with(
            &scratch,
            "file:///nowhere",
            &format!("--debuginfod {TRACE}"),
        );
        assert!(offline.stderr.contains(NAMED), "{offline:?}");
    }

    #[test]
    fn a_perf_data_whose_program_is_gone_is_unwound_from_the_server() {
        let script = "perf record -qN --buildid-all -e cpu-clock:u -F 199 --call-graph dwarf -o perf.data ./app spin > /dev/null
             rm app; $RTRACE export --debuginfod -i perf.data --format folded";
        let folded = with_server(&stripped(), script).stdout;
        assert!(folded.contains(";main;outer;middle;leaf"), "{folded}");
    }

    #[test]
    fn a_file_of_another_build_is_refused_once_and_not_kept() {
        let scratch = stripped();
        prepare(&scratch, "build other -Dmiddle=wrong");
        let other = fs::read(scratch.path("other")).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                BufReader::new(&client)
                    .lines()
                    .find(|line| line.as_ref().unwrap().is_empty());
                write!(
                    client,
                    "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n",
                    other.len()
                )
                .unwrap();
                client.write_all(&other).unwrap();
            }
        });
        let ran = rtrace_with(&scratch, &url, &format!("--debuginfod {TRACE}"));
        ran.refused(0, &["another build", "at app+0x"]);
        assert_eq!(fs::read_dir(scratch.path("cache")).unwrap().count(), 0);
    }

    #[test]
    fn the_flag_without_a_server_is_refused_by_every_command() {
        for name in ["-k", "record", "top", "serve"] {
            let ran = rtrace_with(&Scratch::new(), "", &format!("{name} --debuginfod -- true"));
            ran.refused(2, &["DEBUGINFOD_URLS"]);
        }
    }
}

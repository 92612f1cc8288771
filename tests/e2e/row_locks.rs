//! A PostgreSQL backend that waits for a row lock says so, and names the backend that holds it. Other
//! waits on the same latch do not. The server itself says who each backend is, and what it waits for.

mod host {
    use std::{thread, time::Duration};

    use rustix::process::Signal;
    use serde_json::Value;

    use crate::{harness::*, recording::script};

    const DEBIAN: &str = "/usr/lib/postgresql/15/bin";
    const AS_NOBODY: &str = "setpriv --reuid=nobody --regid=nogroup --clear-groups";
    /// How long waits last. The server checks for a deadlock after one second of that.
    const HOLD: Duration = Duration::from_secs(3);

    struct Database {
        server: Process,
        programs: String,
        scratch: Scratch,
    }

    /// A `psql`, and the pid of its backend in the server's pid namespace.
    struct Session {
        client: Process,
        backend: i64,
    }

    /// Sessions that are ready to wait for `holder`, which holds a row, a table and an advisory lock.
    struct Contention {
        holder: Session,
        /// They wait for the row, for the row, and for the row until `lock_timeout` ends that.
        at_row: [Session; 3],
        /// They wait for the table, for the advisory lock, and in `pg_sleep`.
        elsewhere: [Session; 3],
    }

    impl Database {
        /// `wrapper` is a command through which the server is started.
        fn start(programs: &str, wrapper: &str) -> Self {
            let scratch = Scratch::new();
            let folder = scratch.folder();
            // The programs may lie in a folder that only root can enter. initdb checks them with
            // access(), which ignores capabilities without the securebit below.
            let as_nobody = format!(
                "{AS_NOBODY} --inh-caps=+dac_read_search --ambient-caps=+dac_read_search \
                --securebits=+no_setuid_fixup"
            );
            shell(&format!("cd {folder} && install -d -o nobody db && {as_nobody} {programs}/initdb -N -U shop -A trust db")).succeeded();
            let line = format!(
                "exec {wrapper} {as_nobody} {programs}/postgres -D db -h '' -k {folder}/db -F"
            );
            let mut server = Process::start(command(&["sh", "-c", &line]).current_dir(folder));
            server.wait_for("the database", |it| {
                it.stderr().contains("ready to accept").then_some(())
            });
            Self {
                server,
                programs: programs.into(),
                scratch,
            }
        }

        fn session(&self, first: &str) -> Session {
            let (psql, socket) = (format!("{}/psql", self.programs), self.scratch.path("db"));
            let mut client = Process::start(&mut command(&[
                &psql, "-XAtq", "-h", &socket, "-U", "shop", "postgres",
            ]));
            client.send(&format!("{first} select 'backend=' || pg_backend_pid();\n"));
            let backend = client.fact("backend");
            Session { client, backend }
        }

        fn contention(&self) -> Contention {
            let holder = self.session(
                "create table stock as select 1 as n; create table prices (n int);
                begin; update stock set n = 2; lock prices; select pg_advisory_xact_lock(7);",
            );
            Contention {
                holder,
                at_row: ["", "", "set lock_timeout = '2s';"].map(|it| self.session(it)),
                elsewhere: ["", "", ""].map(|it| self.session(it)),
            }
        }

        /// The pid that rtrace sees, for a backend's pid in the server's namespace.
        fn outer_pid(&self, backend: i64) -> i64 {
            let is_it = |pid: &&rtrace_model::Pid| {
                rtrace_kernel::inspect::inner_tid(rtrace_model::Tid(pid.0)) == Some(backend as u32)
            };
            let family =
                rtrace_kernel::processes::family_of(rtrace_model::Pid(self.server.pid() as u32));
            family.iter().find(is_it).unwrap().0.into()
        }
    }

    impl Drop for Database {
        fn drop(&mut self) {
            // SIGKILL would leave the server's shared memory behind.
            let file = self.scratch.read("db/postmaster.pid");
            let server = self.outer_pid(file.lines().next().unwrap().parse().unwrap());
            rustix::process::kill_process(
                rustix::process::Pid::from_raw(server as i32).unwrap(),
                Signal::QUIT,
            )
            .unwrap();
            wait_until("the server to end", || !self.server.is_running());
        }
    }

    impl Contention {
        /// Has every session wait, and returns when all are done.
        fn play(&mut self) {
            let statements = ["update stock set n = n + 1"; 3].into_iter();
            let statements = statements.chain([
                "table prices",
                "select pg_advisory_xact_lock(7)",
                "select pg_sleep(2)",
            ]);
            for (session, statement) in self
                .at_row
                .iter_mut()
                .chain(&mut self.elsewhere)
                .zip(statements)
            {
                session
                    .client
                    .send(&format!("{statement};\nselect 'done=1';\n"));
            }
            thread::sleep(HOLD);
            let ask = "select wait_event || '=' || pid from pg_stat_activity where wait_event_type = 'Lock';";
            self.holder
                .client
                .send(&format!("{ask} commit; select 'done=1';\n"));
            self.holder.client.fact("done");
            for session in self.at_row.iter_mut().chain(&mut self.elsewhere) {
                session.client.fact("done");
            }
            let said = self.holder.client.stdout();
            for event in ["transactionid", "tuple", "relation", "advisory"] {
                assert_eq!(facts(&said, event).count(), 1, "{said}");
            }
            assert!(self.at_row[2].client.stderr().contains("lock timeout"));
        }
    }

    /// The line of the longest request of a process, which must have one.
    #[track_caller]
    fn longest(trace: &Trace, pid: i64) -> &Value {
        let own = trace
            .of("request")
            .into_iter()
            .filter(|it| it["pid"] == pid);
        own.max_by_key(|it| it["dur_ns"].as_i64()).unwrap()
    }

    /// Checks the backends' lines, whose largest cause is in the member `causes`.
    #[track_caller]
    fn check_backends<'a>(
        database: &Database,
        scene: &Contention,
        line_of: impl Fn(i64) -> &'a Value,
    ) {
        let holder = database.outer_pid(scene.holder.backend);
        for session in &scene.at_row {
            let line = line_of(database.outer_pid(session.backend));
            let causes = line["causes"].as_array().unwrap();
            let row = causes.iter().find(|it| it["reason"] == "row_lock");
            assert!(
                row.is_some_and(|it| it["holder_tid"] == holder),
                "{holder}: {line}"
            );
        }
        for session in &scene.elsewhere {
            let line = line_of(database.outer_pid(session.backend)).to_string();
            assert!(
                line.contains("epoll_") && !line.contains("row_lock"),
                "{line}"
            );
        }
    }

    /// Checks the chains of the clients' requests.
    #[track_caller]
    fn check_clients(database: &Database, scene: &Contention, trace: &Trace) {
        for session in &scene.at_row {
            let line = longest(trace, session.client.pid());
            let chain = &line["causes"][0]["chain"];
            assert_eq!(
                chain[0]["pid"],
                database.outer_pid(session.backend),
                "{line}"
            );
            assert_eq!(chain[0]["reason"], "row_lock", "{line}");
            assert_eq!(
                chain[1]["pid"],
                database.outer_pid(scene.holder.backend),
                "{line}"
            );
        }
        for session in &scene.elsewhere {
            let line = longest(trace, session.client.pid()).to_string();
            assert!(!line.contains("row_lock"), "{line}");
        }
    }

    fn clients(scene: &Contention) -> String {
        let all = scene.at_row.iter().chain(&scene.elsewhere);
        Vec::from_iter(all.map(|it| it.client.pid().to_string())).join(",")
    }

    fn check_live(programs: &str, wrapper: &str) {
        let database = Database::start(programs, wrapper);
        let mut scene = database.contention();
        let targets = format!(
            "--descendants -p {},{}",
            database.server.pid(),
            clients(&scene)
        );
        let live = Live::attach(&format!("--requests {targets}"));
        scene.play();
        let trace = live.terminate();
        check_backends(&database, &scene, |pid| longest(&trace, pid));
        check_clients(&database, &scene, &trace);
    }

    #[test]
    fn requests_name_the_holder_of_a_row_in_another_pid_namespace() {
        check_live(DEBIAN, "unshare --pid --fork");
    }

    #[test]
    fn a_recording_of_the_waiters_alone_has_the_holder_in_both_reports() {
        let database = Database::start(DEBIAN, "");
        let (mut scene, file) = (database.contention(), database.scratch.path("data"));
        let all = scene.at_row.iter().chain(&scene.elsewhere);
        let pids = Vec::from_iter(all.map(|it| it.backend.to_string())).join(",");
        // The command starts once rtrace has attached, and the recording ends with its input.
        let options = format!("record --requests -o {file} -p {pids}");
        let mut recorder =
            Process::start(&mut rtrace(&options, &["sh", "-c", "echo ready=1; cat"]));
        recorder.fact("ready");
        scene.play();
        recorder.finish().succeeded();
        let requests = script(&format!("--requests -i {file}"));
        check_backends(&database, &scene, |pid| longest(&requests, pid));
        let why = script(&format!("--why -i {file}"));
        let thread = |pid| {
            why.of("why")
                .into_iter()
                .find(|it| it["pid"] == pid)
                .unwrap()
        };
        check_backends(&database, &scene, thread);
    }

    #[test]
    fn a_clients_chain_goes_through_a_backend_that_is_not_traced() {
        let database = Database::start(DEBIAN, "");
        let mut scene = database.contention();
        let live = Live::attach(&format!("--requests -p {}", clients(&scene)));
        scene.play();
        check_clients(&database, &scene, &live.terminate());
    }

    #[test]
    fn a_row_that_changes_hands_quickly_is_found_by_sampling() {
        let database = Database::start(DEBIAN, "");
        let _table = database.session("create table stock as select 1 as n;");
        let turn = "begin;\nupdate stock set n = n + 1;\nselect pg_sleep(0.03);\ncommit;\n";
        let (file, socket) = (
            database.scratch.write("turn.sql", turn),
            database.scratch.path("db"),
        );
        let load =
            format!("{DEBIAN}/pgbench -n -c 4 -T 600 -f {file} -h {socket} -U shop postgres");
        let mut live = Live::attach(&format!(
            "--requests --descendants -p {}",
            database.server.pid()
        ));
        let _load = Process::start(&mut command(&Vec::from_iter(load.split(' '))));
        live.wait_for("a short wait for the row", |line| {
            let mut causes = line["causes"].as_array().into_iter().flatten();
            let row = causes.find(|it| it["reason"] == "row_lock");
            row.is_some_and(|it| it["ns"].as_i64() < Some(50_000_000))
        });
        for line in live.terminate().of("request") {
            let is_update = line["name"]
                .as_str()
                .is_some_and(|it| it.starts_with("update"));
            assert!(
                is_update || !line.to_string().contains("row_lock"),
                "{line}"
            );
        }
    }

    mod conda {
        #[test]
        #[ignore = "needs RTRACE_TEST_POSTGRES"]
        fn other_versions_name_the_holder_of_a_row() {
            for folder in std::env::var("RTRACE_TEST_POSTGRES").unwrap().split(':') {
                super::check_live(folder, "");
            }
        }
    }
}

//! `--requests` on a real MariaDB server and its clients.

mod host {
    use std::{collections::HashMap, net::TcpListener};

    use serde_json::{Value, json};

    use crate::{
        harness::{Live, Process, Scratch, Trace, command, shell, trace, wait_for},
        recording::{record, script},
        requests::secrets::host::unpacked,
    };

    const CLIENTS: &str = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/programs/mysql_clients.py"
    );

    struct Database {
        mariadbd: Process,
        port: String,
        scratch: Scratch,
    }

    impl Database {
        fn start() -> Self {
            let scratch = Scratch::new();
            let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr();
            let (port, folder) = (address.unwrap().port().to_string(), scratch.folder());
            // InnoDB's native I/O is io_uring, which rtrace reports as a possible loss of requests.
            let options = format!(
                "--no-defaults --datadir={folder}/db --tmpdir={folder} --innodb-log-file-size=4M \
                --innodb-use-native-aio=0 --innodb-flush-method=nosync --debug-no-sync --skip-name-resolve"
            );
            shell(&format!("mariadb-install-db {options} --skip-test-db")).succeeded();
            let setup = scratch.write(
                "setup.sql",
                "create database shop;\ngrant all on *.* to ann identified by 'hush-password';\n",
            );
            let line = format!(
                "exec /usr/sbin/mariadbd {options} --user=root --bind-address=127.0.0.1 --port={port} \
                --socket={folder}/socket --init-file={setup} --max-allowed-packet=64M"
            );
            let mut mariadbd = Process::start(&mut command(&["sh", "-c", &line]));
            mariadbd.wait_for("the database", |it| {
                it.stderr().contains("ready for connections").then_some(())
            });
            Self {
                mariadbd,
                port,
                scratch,
            }
        }

        fn clients<'a>(&'a self, function: &'a str) -> [&'a str; 5] {
            let folder = self.scratch.folder();
            ["/usr/bin/python3", CLIENTS, function, &self.port, folder]
        }

        fn attach(&self) -> Live {
            Live::attach(&format!("--requests -p {}", self.mariadbd.pid()))
        }

        /// The command line of MariaDB's own client.
        fn mariadb(&self) -> String {
            let socket = self.scratch.path("socket");
            format!("mariadb --no-defaults -S {socket} -u ann -phush-password -N shop")
        }

        /// The server's own counters, once it has finished with every other client.
        fn status(&self) -> HashMap<String, usize> {
            wait_for("the other clients to leave", || {
                let table = shell(&format!("{} -e 'show global status'", self.mariadb()));
                let table = table.succeeded().stdout;
                let rows = table.lines().filter_map(|it| it.split_once('\t'));
                let rows = rows.filter_map(|(name, it)| Some((name.to_owned(), it.parse().ok()?)));
                Some(HashMap::from_iter(rows)).filter(|it| it["Threads_connected"] == 1)
            })
        }
    }

    /// The name and the error of each MySQL request.
    fn requests(trace: &Trace) -> Vec<Value> {
        let requests = trace.of("request").into_iter();
        let parsed = requests.filter(|it| it["protocol"] == "mysql");
        Vec::from_iter(parsed.map(|it| json!([it["name"], it["error_code"]])))
    }

    /// The requests that mysql_clients.py says it has made.
    fn expected(printed: &str) -> Vec<Value> {
        Vec::from_iter(printed.lines().map(|it| serde_json::from_str(it).unwrap()))
    }

    fn has_secret(trace: &Trace) -> bool {
        let mut requests = trace.of("request").into_iter();
        requests.any(|it| it.to_string().contains("hush"))
    }

    #[test]
    fn both_ends_name_each_request_of_real_clients_and_show_no_value() {
        let database = Database::start();
        for function in ["text", "prepared"] {
            let live = database.attach();
            let client = trace("--requests", &database.clients(function)).complete();
            let expected = expected(&client.run.stdout);
            assert!(expected.iter().any(|it| it[1] == "1062"), "{expected:?}");
            for end in [client, live.terminate().complete()] {
                assert_eq!(requests(&end), expected);
                assert_eq!(end.of("request").len(), expected.len());
                for request in end.of("request") {
                    let sleeps = request["name"].to_string().contains("sleep");
                    let is_long = request["dur_ns"].as_i64() >= Some(300_000_000);
                    assert!(is_long || !sleeps, "{request}");
                    assert!(request["unanswered"].is_null(), "{request}");
                }
            }
        }
    }

    #[test]
    fn older_connections_are_followed_and_compressed_ones_are_not_parsed() {
        let database = Database::start();
        let mut pool = Process::start(&mut command(&database.clients("pooled")));
        pool.fact("ready");
        let client = Live::attach(&format!("--requests -p {}", pool.pid()));
        let server = database.attach();
        pool.send("\n");
        let printed = pool.finish().succeeded().stdout;
        let expected = expected(printed.split_once("ready=1\n").unwrap().1);
        let (client, server) = (client.finish(), server.terminate());
        for end in [&client, &server] {
            assert_eq!(requests(end), expected);
            assert!(!has_secret(end));
        }
        // The first turn of an unknown protocol may have begun before the trace.
        let unknown = server.of("request").len() - expected.len();
        assert_eq!(unknown as i64 + server.lost("request"), 3);

        let live = database.attach();
        let line = format!(
            "{} --compress -e \"do 1; select repeat('hush', 9000)\"",
            database.mariadb()
        );
        let client = trace("--requests", &["sh", "-c", &line]);
        for end in [client, live.terminate()].map(Trace::complete) {
            let protocols = end.of("request").into_iter().map(|it| &it["protocol"]);
            assert_eq!(Vec::from_iter(protocols), ["unknown"; 2]);
        }
    }

    #[test]
    fn under_load_the_counts_are_the_servers_own_live_and_in_a_recording() {
        let database = Database::start();
        let sysbench = format!(
            "sysbench oltp_read_write --mysql-host=127.0.0.1 --mysql-port={} --mysql-user=ann \
            --mysql-password=hush-password --mysql-db=shop --table-size=200 --threads=4 --events=100 --time=0",
            database.port
        );
        shell(&format!("{sysbench} prepare")).succeeded();
        let before = database.status();
        let live = database.attach();
        let mariadb = database.mariadb();
        let load = database.scratch.write("load.sh", format!(
            "{sysbench} --db-ps-mode=disable run & text=$!; {sysbench} run && wait $text && {mariadb} -e \"do 'hush'\""
        ));
        let options = format!("--requests --no-samples -p {}", database.mariadbd.pid());
        let (file, _) = record(&database.scratch, "data", &options, &["sh", &load]);
        let live = live.terminate();
        let after = database.status();
        let counted = |name: &str| after[name] - before[name];
        let replay = script(&format!("--requests -i {file}"));
        for trace in [live, replay].map(Trace::complete) {
            let requests = trace.of("request");
            let named = |start: &str| {
                let names = requests.iter().map(|it| it["name"].as_str().unwrap());
                names.filter(|it| it.starts_with(start)).count()
            };
            assert!(counted("Com_stmt_execute") >= 2000);
            for (start, counter) in [
                ("SELECT ", "Com_select"),
                ("UPDATE ", "Com_update"),
                ("INSERT ", "Com_insert"),
                ("DELETE ", "Com_delete"),
                ("BEGIN", "Com_begin"),
                ("COMMIT", "Com_commit"),
                ("PREPARE ", "Com_stmt_prepare"),
                ("do ?", "Com_do"),
            ] {
                assert_eq!(named(start), counted(counter), "{counter}");
            }
            // `Questions` leaves out the preparing of statements. It includes the `SHOW` that is
            // not traced, and each connection's goodbye, which gets no reply.
            let others = counted("Com_show_status") + counted("Connections");
            let all = counted("Questions") + counted("Com_stmt_prepare") - others;
            assert_eq!(requests.len(), all);
            assert!(!has_secret(&trace));
        }
        let stored = unpacked(&file);
        assert!(stored.contains("WHERE id=?") && !stored.contains("hush"));
    }
}

//! `--requests` on nginx, gunicorn, redis and PostgreSQL. One rtrace command must name the cause of
//! each incident that is planted in them.

mod host {
    use std::{
        fs,
        net::{TcpListener, TcpStream},
    };

    use rustix::process::Signal;
    use serde_json::Value;

    use crate::harness::{
        Live, Process, Scratch, Trace, command, line_with, shell, text_trace, wait_until,
    };

    const POSTGRES: &str = "/usr/lib/postgresql/15/bin";
    const AS_NOBODY: &str = "setpriv --reuid=nobody --regid=nogroup --clear-groups";

    struct Shop {
        /// nginx, gunicorn, redis and PostgreSQL.
        servers: [Process; 4],
        /// The ports of nginx, gunicorn and redis.
        ports: [u16; 3],
        scratch: Scratch,
    }

    impl Shop {
        fn open() -> Self {
            let scratch = Scratch::new();
            let listeners = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
            let ports @ [web, app, cache] = listeners.map(|it| it.local_addr().unwrap().port());
            scratch.write("store.py", include_str!("../programs/store.py"));
            let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
                .map(|it| format!("{it}_temp_path tmp;"))
                .concat();
            scratch.write("nginx.conf", format!(
                "daemon off; pid nginx.pid; events {{}} http {{ {temporary} access_log nginx.log;
                server {{ listen 127.0.0.1:{web}; location / {{ proxy_pass http://127.0.0.1:{app}; }} }} }}"
            ));
            let folder = scratch.folder();
            shell(&format!("cd {folder} && chmod 755 . && install -d -o nobody db && {AS_NOBODY} {POSTGRES}/initdb -N -U shop -A trust db")).succeeded();
            let mut servers = [
                format!("/usr/sbin/nginx -p {folder} -c nginx.conf -e stderr"),
                format!("env REDIS_PORT={cache} gunicorn --threads 4 --graceful-timeout 0 --access-logfile gunicorn.log -b 127.0.0.1:{app} store:app"),
                format!("redis-server --bind 127.0.0.1 --port {cache} --save ''"),
                format!("{AS_NOBODY} {POSTGRES}/postgres -D db -h '' -k {folder}/db -F -c log_statement=all"),
            ]
            .map(|line| Process::start(command(&["sh", "-c", &format!("exec {line}")]).current_dir(folder)));
            for (server, port) in servers.iter_mut().zip(ports) {
                server.wait_for("its port", |_| TcpStream::connect(("127.0.0.1", port)).ok());
            }
            servers[3].wait_for("the database", |it| {
                it.stderr().contains("ready to accept").then_some(())
            });
            let shop = Self {
                servers,
                ports,
                scratch,
            };
            shop.get("home").finish().succeeded();
            wait_until("the logs", || shop.logged() == [1, 1]);
            shop
        }

        fn get(&self, path: &str) -> Process {
            let url = format!("http://127.0.0.1:{}/{path}", self.ports[0]);
            Process::start(&mut command(&[
                "curl",
                "-sfZ",
                "--parallel-max",
                "8",
                "--noproxy",
                "*",
                &url,
            ]))
        }

        fn logged(&self) -> [usize; 2] {
            ["nginx.log", "gunicorn.log"].map(|log| self.scratch.read(log).lines().count())
        }

        fn targets(&self) -> String {
            format!(
                "--descendants -p {}",
                self.servers
                    .each_ref()
                    .map(|it| it.pid().to_string())
                    .join(",")
            )
        }
    }

    impl Drop for Shop {
        fn drop(&mut self) {
            // SIGKILL would leave the servers' workers running. On SIGTERM, gunicorn ends by
            // killing its own.
            for (server, signal) in
                self.servers
                    .iter()
                    .zip([Signal::TERM, Signal::TERM, Signal::TERM, Signal::QUIT])
            {
                server.signal(signal);
            }
            wait_until("the servers to end", || {
                !self.servers.iter_mut().any(Process::is_running)
            });
        }
    }

    fn served<'a>(trace: &'a Trace, server: &str) -> Vec<&'a Value> {
        trace
            .of("request")
            .into_iter()
            .filter(|it| it["role"] == "server" && it["comm"] == server)
            .collect()
    }

    #[test]
    fn under_load_the_counts_are_those_of_each_servers_own_log() {
        let shop = Shop::open();
        let redis = format!("-h 127.0.0.1 -p {}", shop.ports[2]);
        let commands = || {
            let report = shell(&format!("redis-cli {redis} info stats"))
                .succeeded()
                .stdout;
            line_with(&report, "total_commands_processed")
                .split(':')
                .nth(1)
                .unwrap()
                .trim()
                .parse::<usize>()
                .unwrap()
        };
        let before = commands();
        let live = Live::attach(&format!("--requests {}", shop.targets()));
        let script = shop.scratch.write(
            "script.sql",
            "\\set id random(1, 99)\nselect :id;\nselect 'secret';\n",
        );
        let folder = shop.scratch.folder();
        let loads = [
            shop.get("home?[1-300]"),
            Process::start(&mut command(&["sh", "-c", &format!(
                "redis-benchmark {redis} -q -c 5 -n 1600 -P 16 -t set,lpush,lrange_100 && for mode in simple extended prepared; do
                {POSTGRES}/pgbench -n -h {folder}/db -U shop -M $mode -c 3 -t 50 -f {script} postgres; done"
            )])),
        ];
        loads
            .into_iter()
            .for_each(|load| _ = load.finish().succeeded());
        let processed = commands() - before;
        wait_until("the logs", || shop.logged() == [301, 301]);
        let trace = live.terminate();
        assert!(trace.of("lost").is_empty(), "{:?}", trace.of("lost"));
        for server in ["nginx", "gunicorn"] {
            let requests = served(&trace, server);
            assert_eq!(requests.len(), 300, "{server}");
            assert!(
                requests
                    .iter()
                    .all(|it| it["name"] == "GET /home" && it["status"] == 200)
            );
        }
        // redis counts the first INFO command, which is not traced. The second is traced and not
        // counted.
        assert_eq!(served(&trace, "redis-server").len(), processed);
        let log = shop.servers[3].stderr();
        let statements = served(&trace, "postgres")
            .into_iter()
            .filter(|it| it["name"].as_str().unwrap().starts_with("select "));
        assert_eq!(statements.count(), log.matches(": select ").count());
        assert!(
            trace
                .lines
                .iter()
                .all(|it| !it.to_string().contains("secret"))
        );
    }

    #[test]
    fn one_command_names_each_of_five_incidents() {
        let shop = Shop::open();
        let out = shop.scratch.path("trace");
        let mut rtrace = Process::start(&mut crate::harness::rtrace(
            &format!("--requests --duration 100 -k -o {out} {}", shop.targets()),
            &[],
        ));
        rtrace.wait_for("it to attach", |it| {
            it.stderr().contains("attached").then_some(())
        });
        let lock = format!(
            "flock {} sh -c 'echo held=1; sleep 1'",
            shop.scratch.path("export.lock")
        );
        let mut owner = Process::start(&mut command(&["sh", "-c", &format!("exec {lock}")]));
        owner.fact("held");
        for path in ["export", "report", "thumbnail", "quote"] {
            shop.get(path).finish().succeeded();
        }
        rtrace.signal(Signal::TERM);
        rtrace.finish();
        let text = fs::read_to_string(out).unwrap();
        let lines = Vec::from_iter(
            text.lines()
                .filter(|it| !it.trim_start().starts_with("at ")),
        );
        let handler = |path: &str| {
            let found = lines.iter().position(|it| {
                it.contains(" gunicorn/") && it.contains(&format!("http GET /{path} from"))
            });
            &lines[found.expect(&text)..]
        };
        for (path, line, parts) in [
            (
                "export",
                0,
                &[
                    "blocked in flock",
                    "at export (store.py:",
                    &format!("waits for the owner flock/{}", owner.pid()),
                ][..],
            ),
            (
                "report",
                0,
                &["at report (store.py:", "waits for postgres/"],
            ),
            (
                "report",
                1,
                &["↳ postgres select count(*) from generate_series(?, ?) to "],
            ),
            (
                "thumbnail",
                0,
                &["running user code at thumbnail (store.py:"],
            ),
            (
                "quote",
                0,
                &["at quote (store.py:", "waits for redis-server/"],
            ),
            (
                "quote",
                1,
                &[&format!("↳ redis BLPOP to 127.0.0.1:{}", shop.ports[2])],
            ),
        ] {
            // On a busy machine, beginning a transaction can be slow too.
            let is_named = |it: &&str| parts.iter().all(|part| it.contains(part));
            assert!(
                handler(path)
                    .iter()
                    .skip(line)
                    .take(1 + 2 * line)
                    .any(is_named),
                "{parts:?} in\n{}",
                lines.join("\n")
            );
        }

        let mut live = Live::attach(&format!("--requests {}", shop.targets()));
        let _hanging = [shop.get("buy"), shop.get("refund")];
        shop.get("quote?[1-6]").finish().succeeded();
        live.wait_for("a quote", |line| line["name"] == "GET /quote");
        let trace = live.terminate();
        let hanging = served(&trace, "gunicorn")
            .into_iter()
            .filter(|it| it["unanswered"] == "unfinished");
        assert_eq!(hanging.count(), 2);
        let (text, _) = text_trace(&format!("--why --timeout 2s {}", shop.targets()), &[]);
        let (_, stuck) = text.split_once("never came back from:").expect(&text);
        assert!(
            stuck.contains("at buy ") && stuck.contains("at refund "),
            "{text}"
        );
    }
}

//! Installs, builds and starts the servers.

use super::plan::Server;
use super::process::{self, Process, tied_to_xtask};
use crate::install;
use crate::shell::{self, Run};
use anyhow::Result;
use std::collections::BTreeMap;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};
use tempfile::TempDir;

const POSTGRES: &str = "/usr/lib/postgresql/15/bin";
/// From conda-forge. Without a client for that, the Go server is built with Debian's older Go.
const GO: &str = "go=1.26";
const PYTHON: &str = "/usr/bin/python3";
/// Options of setpriv. PostgreSQL refuses to run as root.
const AS_NOBODY: [&str; 3] = ["--reuid=nobody", "--regid=nogroup", "--clear-groups"];
pub const DNS_PORT: u16 = 53;

pub fn sources() -> PathBuf {
    shell::root().join("tests/incidents")
}

pub fn built() -> PathBuf {
    shell::target().join("incidents")
}

fn packages(server: Server) -> &'static [&'static str] {
    match server {
        Server::Nginx => &["nginx-light", "openssl"],
        Server::Uvicorn | Server::Anyio => {
            &["python3-fastapi", "python3-uvicorn", "python3-asyncpg"]
        }
        Server::Grpc => &["python3-grpcio"],
        // Unlike mariadb-server, this package has no system service.
        Server::Mariadb => &["mariadb-server-core", "python3-pymysql"],
        Server::Node | Server::Client => &["nodejs"],
        Server::Go => &["golang-go"],
        Server::Jvm => &["openjdk-17-jdk-headless"],
        Server::Threads | Server::Throttled => &["gcc", "libc6-dev"],
        Server::Installed | Server::Resolver => &["python3"],
        Server::Postgres => &["postgresql-15", "python3-psycopg2"],
        Server::Redis => &["redis-server", "python3-redis"],
        _ => &["gunicorn", "mount"],
    }
}

/// Installs these servers' packages, and compiles their programs unless that has been done.
pub fn prepare(servers: &[Server]) -> Result<()> {
    let needed = servers.iter().flat_map(|it| packages(*it)).copied();
    install::debian(&Vec::from_iter(needed.chain(["util-linux"])))?;
    fs::create_dir_all(built())?;
    for server in servers {
        let (source, result, compiler) = match server {
            Server::Go => (
                "server.go",
                "go-server",
                "CGO_ENABLED=0 go build -o go-server",
            ),
            Server::Jvm => ("Server.java", "Server.class", "javac -Xlint -Werror -d ."),
            Server::Threads | Server::Throttled => (
                "server.c",
                "threads",
                "gcc -g -Wall -Wextra -Werror -pthread -o threads",
            ),
            _ => continue,
        };
        let changed = |path: PathBuf| fs::metadata(path).and_then(|it| it.modified()).ok();
        if changed(built().join(result)) < changed(sources().join(source)) {
            let mut command = Command::new("env");
            if *server == Server::Go && install::conda_client().is_some() {
                let newer = install::conda_alone(GO)?;
                command.env("PATH", format!("{}:{}", newer.display(), env::var("PATH")?));
            }
            command
                .args(compiler.split(' '))
                .arg(sources().join(source));
            command.current_dir(built()).run()?;
        }
    }
    Ok(())
}

/// The servers that are running. Dropping this value ends them.
pub struct Servers {
    running: BTreeMap<Server, Process>,
    ports: BTreeMap<Server, u16>,
    /// The port on which nginx speaks HTTP/2 over TLS.
    pub tls_port: u16,
    /// Declared after `running`, so that it is removed after the servers have ended.
    folder: TempDir,
}

impl Servers {
    pub fn start(servers: &[Server]) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("incidents").tempdir()?;
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755))?;
        // Every listener stays open until all ports are chosen, so that no two are the same.
        let listeners = servers
            .iter()
            .map(|it| Ok((*it, TcpListener::bind("127.0.0.1:0")?)));
        let tls_listener = TcpListener::bind("127.0.0.1:0")?;
        let mut ports = BTreeMap::new();
        for (server, listener) in listeners.collect::<Result<Vec<_>>>()? {
            ports.insert(server, listener.local_addr()?.port());
        }
        ports
            .entry(Server::Resolver)
            .and_modify(|port| *port = DNS_PORT);
        let mut this = Self {
            running: BTreeMap::new(),
            ports,
            tls_port: tls_listener.local_addr()?.port(),
            folder,
        };
        drop(tls_listener);
        for &server in servers {
            let log = this.folder().join(format!("{}.log", server.name()));
            let process = Process::start(&mut this.command(server)?, &log)?;
            this.running.insert(server, process);
        }
        for (server, process) in &mut this.running {
            process.wait_until(
                &format!("starting {}", server.name()),
                |process| match server {
                    Server::Resolver => process.output().contains("ready"),
                    Server::Postgres => process.output().contains("ready to accept"),
                    Server::Mariadb => process.output().contains("ready for connections"),
                    _ => TcpStream::connect(("127.0.0.1", this.ports[server])).is_ok(),
                },
            )?;
        }
        Ok(this)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn port(&self, server: Server) -> u16 {
        self.ports[&server]
    }

    pub fn pid(&self, server: Server) -> u32 {
        self.running[&server].pid()
    }

    pub fn log(&self, server: Server) -> String {
        self.running[&server].output()
    }

    /// The processes that serve requests. A master process with workers is not one of them.
    pub fn workers(&self, server: Server) -> Vec<u32> {
        let workers = process::children(self.pid(server));
        if workers.is_empty() {
            vec![self.pid(server)]
        } else {
            workers
        }
    }

    /// Writes the files that `server` needs, and returns its command.
    fn command(&self, server: Server) -> Result<Command> {
        let (folder, port) = (self.folder(), self.port(server).to_string());
        let mut command = tied_to_xtask();
        command
            .current_dir(folder)
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command
            .env("INCIDENT_SERVER", server.name())
            .env("PORT", &port);
        command
            .env("PYTHONPATH", sources())
            .env("PYTHONDONTWRITEBYTECODE", "1");
        for (other, port) in &self.ports {
            command.env(format!("{other:?}_PORT").to_uppercase(), port.to_string());
        }
        match server {
            Server::Nginx => {
                let settings = fs::read_to_string(sources().join("nginx.conf"))?;
                let settings = settings.replace("@TLS_PORT@", &self.tls_port.to_string());
                make_certificate(folder)?;
                fs::write(folder.join("nginx.conf"), settings.replace("@PORT@", &port))?;
                command
                    .args(words("nginx -c nginx.conf -e stderr -p"))
                    .arg(folder)
            }
            Server::Uvicorn | Server::Anyio => command
                .args([PYTHON, "-m", "uvicorn", "--port", &port])
                .args(words("--host 127.0.0.1 --no-access-log"))
                .arg(if server == Server::Anyio {
                    "api:threaded"
                } else {
                    "api:app"
                }),
            Server::Grpc => command.arg(PYTHON).arg(sources().join("rpc.py")),
            Server::Client => command.arg("node").arg(sources().join("client.js")),
            Server::Node => command
                .args(["node", "--expose-gc"])
                .arg(sources().join("server.js")),
            Server::Go => command.arg(built().join("go-server")),
            Server::Jvm => command
                .args(words(
                    "java -Xmx300m -XX:+UseG1GC -Dsun.net.httpserver.nodelay=true -cp",
                ))
                .arg(built())
                .arg("Server"),
            Server::Threads => command.arg(built().join("threads")),
            Server::Throttled => {
                let script = "cd /sys/fs/cgroup; echo +cpu >cgroup.subtree_control; mkdir app; \
                    echo 20000 100000 >app/cpu.max; echo $$ >app/cgroup.procs; exec $0";
                command
                    .args(["sh", "-ec", script])
                    .arg(built().join("threads"))
            }
            Server::Installed => {
                let library = folder.join("lib/site-packages");
                fs::create_dir_all(&library)?;
                fs::copy(sources().join("actions.py"), library.join("actions.py"))?;
                fs::copy(sources().join("launcher.py"), folder.join("launcher.py"))?;
                command
                    .env("PYTHONPATH", library)
                    .args([PYTHON, "launcher.py"])
            }
            Server::Postgres => {
                let mut install = Command::new("install");
                install
                    .args(words("-d -o nobody db"))
                    .current_dir(folder)
                    .run()?;
                let mut initdb = Command::new("setpriv");
                initdb.args(AS_NOBODY).arg(format!("{POSTGRES}/initdb"));
                initdb
                    .args(words("-N --no-locale -U shop -A trust db"))
                    .current_dir(folder)
                    .read()?;
                command
                    .args(AS_NOBODY)
                    .args([&format!("{POSTGRES}/postgres"), "-k", "", "-p", &port])
                    .args(words("-D db -h 127.0.0.1 -F -c autovacuum=off"))
            }
            Server::Mariadb => {
                let data = folder.join("mariadb");
                Command::new("install")
                    .args(words("-d -o nobody"))
                    .arg(&data)
                    .run()?;
                command
                    .args(AS_NOBODY)
                    .args(words(
                        "mariadbd --no-defaults --skip-grant-tables --skip-innodb",
                    ))
                    .args(words("--default-storage-engine=Aria --socket=socket"))
                    .args(["--bind-address=127.0.0.1", "--port", &port, "--datadir"])
                    .arg(data)
            }
            Server::Redis => command
                .args(["redis-server", "--save", "", "--port", &port])
                .args(words("--bind 127.0.0.1")),
            Server::Resolver => command
                .arg(PYTHON)
                .arg(sources().join("resolver.py"))
                .arg(resolver_address()),
            Server::Gunicorn
            | Server::OneWorker
            | Server::Payments
            | Server::Search
            | Server::Batch => {
                if server == Server::Gunicorn && self.ports.contains_key(&Server::Resolver) {
                    let settings = format!("nameserver {}\n", resolver_address());
                    fs::write(folder.join("resolv.conf"), settings)?;
                    let script = r#"mount --bind resolv.conf /etc/resolv.conf && exec "$@""#;
                    command.args(["unshare", "--mount", "sh", "-c", script, "sh"]);
                }
                let threads = if server == Server::OneWorker {
                    "1"
                } else {
                    "6"
                };
                command
                    .args([
                        "gunicorn",
                        "--threads",
                        threads,
                        "-b",
                        &format!("127.0.0.1:{port}"),
                    ])
                    .args(words(
                        "--graceful-timeout 0 --timeout 600 --keep-alive 600 actions:app",
                    ))
            }
        };
        Ok(command)
    }
}

impl Drop for Servers {
    /// Signals all servers before waiting for any, since PostgreSQL waits for its clients to leave.
    fn drop(&mut self) {
        self.running.values_mut().for_each(Process::terminate);
    }
}

/// Writes key.pem and cert.pem, for nginx to serve and the client to trust.
fn make_certificate(folder: &Path) -> Result<()> {
    Command::new("openssl")
        .args(words(
            "genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key.pem",
        ))
        .current_dir(folder)
        .run()?;
    Command::new("openssl")
        .args(words(
            "req -x509 -key key.pem -out cert.pem -subj /CN=incidents",
        ))
        .args(words("-addext subjectAltName=IP:127.0.0.1"))
        .current_dir(folder)
        .run()
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(' ')
}

/// resolv.conf cannot name a port, so each run of this task has a loopback address of its own.
fn resolver_address() -> String {
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    format!("127.{}.{middle}.{low}", 128 | high)
}

//! A single node of OpenSearch, on loopback, as the user `nobody`.

use super::daemon::{self, Daemon};
use crate::install;
use crate::shell::Run;
use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::{fs::chown, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

const NOBODY: u32 = 65534;
/// A small heap, and only the quick JIT tier, since the server runs for about a minute.
const JVM_OPTIONS: &str = "-Xms768m\n-Xmx768m\n-XX:+UseSerialGC\n-XX:TieredStopAtLevel=1\n\
    -Djava.io.tmpdir=${OPENSEARCH_TMPDIR}\n-javaagent:agent/opensearch-agent.jar\n";

pub struct Store {
    pub port: u16,
    folder: PathBuf,
    node: Daemon,
}

impl Store {
    pub fn start(folder: &Path) -> Result<Self> {
        fs::create_dir(folder)?;
        // Copy the installation, because `nobody` may not be able to enter the home folder that
        // holds the cache.
        let installed = install::conda("opensearch=3.5")?.with_file_name("");
        let copy = |how| {
            let mut copy = Command::new("cp");
            copy.args([how, "-T"])
                .arg(&installed)
                .arg(folder.join("prefix"));
            copy.stderr(Stdio::null()).run()
        };
        copy("-al").or_else(|_| copy("-a"))?;
        let home = folder.join("prefix/libexec/opensearch");
        fs::create_dir_all(home.join("plugins"))?;
        for name in ["config", "data", "logs", "tmp"] {
            fs::create_dir(folder.join(name))?;
            chown(folder.join(name), Some(NOBODY), Some(NOBODY))?;
        }
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let shown = folder.display();
        let settings = format!(
            "discovery.type: single-node\nnetwork.host: 127.0.0.1\nhttp.port: {port}\n\
             transport.port: 0\npath.data: {shown}/data\npath.logs: {shown}/logs\n\
             cluster.routing.allocation.disk.threshold_enabled: false\n"
        );
        fs::write(folder.join("config/opensearch.yml"), settings)?;
        fs::write(folder.join("config/jvm.options"), JVM_OPTIONS)?;
        fs::copy(
            home.join("config/log4j2.properties"),
            folder.join("config/log4j2.properties"),
        )?;
        let mut store = Self {
            port,
            folder: folder.to_owned(),
            node: launch(folder)?,
        };
        store.wait_until_ready()?;
        Ok(store)
    }

    pub fn restart(&mut self) -> Result<()> {
        self.node.stop()?;
        self.node = launch(&self.folder)?;
        self.wait_until_ready()
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        daemon::wait("OpenSearch to start", || {
            ensure!(
                self.node.exit_status()?.is_none(),
                "OpenSearch exited during startup"
            );
            Ok(self
                .ask("GET", "_cluster/health?wait_for_status=yellow", "")
                .is_ok())
        })
    }

    pub fn ask(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        let mut curl = Command::new("curl")
            .args([
                "--silent",
                "--fail-with-body",
                "--noproxy",
                "*",
                "--request",
                method,
            ])
            .args([
                "--header",
                "Content-Type: application/json",
                "--data-binary",
                "@-",
            ])
            .arg(format!("http://127.0.0.1:{}/{path}", self.port))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        curl.stdin
            .take()
            .context("curl has no input")?
            .write_all(body.as_bytes())?;
        let output = curl.wait_with_output()?;
        let answer = String::from_utf8_lossy(&output.stdout);
        ensure!(output.status.success(), "{method} {path} failed: {answer}");
        Ok(serde_json::from_str(&answer)?)
    }

    /// The number of searchable documents. Returns 0 while an index is being created.
    pub fn count(&self) -> Result<u64> {
        self.ask("POST", "rtrace-*/_refresh", "")?;
        let answer = self.ask("GET", "rtrace-*/_count", "").unwrap_or_default();
        Ok(answer["count"].as_u64().unwrap_or(0))
    }
}

fn launch(folder: &Path) -> Result<Daemon> {
    eprintln!("xtask: starting OpenSearch");
    let mut node = Command::new(folder.join("prefix/libexec/opensearch/bin/opensearch"));
    node.env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("OPENSEARCH_JAVA_HOME", folder.join("prefix/lib/jvm"))
        .env("OPENSEARCH_PATH_CONF", folder.join("config"))
        .env("OPENSEARCH_TMPDIR", folder.join("tmp"))
        .current_dir(folder)
        .uid(NOBODY)
        .gid(NOBODY);
    Daemon::start(&mut node, &folder.join("opensearch.log"))
}

//! One simulated host: an rtrace with its own host name, and an rsyslog that ships its files.

use super::daemon::{self, Daemon};
use super::examples;
use crate::shell;
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The name of each simulated host, and the service that its events are tagged with.
pub const HOSTS: [(&str, &str); 3] = [("web-1", "web"), ("web-2", "web"), ("db-1", "db")];

/// A script that runs real tools, and test programs that make unusual syscalls, until the trace
/// ends.
const WORKLOAD: &str = r#"
until tail -n 1 log/trace.json | grep -q '"type":"end"'; do
    for try in 1 2 3 4 5 6 7 8 9; do cat "/etc/$(hostname).conf"; done
    "$0/assorted" work; "$0/odd_bytes"; "$0/descriptors" work; "$0/tallies"
    tar -C /usr/include -cf - linux/netfilter | gzip | sha256sum
    ls -l /usr/share/doc /proc/self/fd | sort | head -n 3
    python3 -c 'import socket as s; a = s.create_server(("127.0.0.1", 0)); s.create_connection(a.getsockname()).send(b"\xff")'
done >/dev/null 2>&1
"#;

pub struct Host {
    name: &'static str,
    folder: PathBuf,
    _shipper: Daemon,
    tracer: Option<Daemon>,
}

impl Host {
    pub fn new(name: &'static str, folder: &Path, port: u16) -> Result<Self> {
        for part in ["log", "spool", "work"] {
            fs::create_dir_all(folder.join(part))?;
        }
        let shown = folder.display();
        let example = examples::read("rsyslog.conf")?
            .replace("/var/log/rtrace", &format!("{shown}/log"))
            .replace("/var/spool/rsyslog", &format!("{shown}/spool"))
            .replace("9200", &port.to_string());
        // Add what Debian's main rsyslog.conf would provide: a state folder, and a file for
        // rsyslog's own messages.
        let settings = format!(
            "global(workDirectory=\"{shown}/spool\" internalMsg.severity=\"info\")\n{example}\n\
             action(type=\"omfile\" file=\"{shown}/notices.log\")\n"
        );
        fs::write(folder.join("rsyslog.conf"), settings)?;
        let mut rsyslog = Command::new("/usr/sbin/rsyslogd");
        rsyslog
            .args(["-n", "-iNONE", "-f"])
            .arg(folder.join("rsyslog.conf"));
        Ok(Self {
            name,
            folder: folder.to_owned(),
            _shipper: Daemon::start(&mut rsyslog, &folder.join("rsyslog.log"))?,
            tracer: None,
        })
    }

    pub fn trace(
        &mut self,
        rtrace: &Path,
        programs: &Path,
        service: &str,
        events: u64,
    ) -> Result<()> {
        let mut command = Command::new("unshare");
        command
            .args([
                "--uts",
                "sh",
                "-c",
                r#"hostname "$0" && exec "$@""#,
                self.name,
            ])
            .arg(rtrace)
            .args("--json --identify -o log/trace.json --rotate 4M --fail-on-loss".split(' '))
            .args([
                "--tag",
                &format!("service={service}"),
                "--max-events",
                &events.to_string(),
            ])
            .args(["--", "sh", "-c", WORKLOAD])
            .arg(programs)
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .current_dir(&self.folder);
        self.tracer = Some(Daemon::start(
            &mut command,
            &self.folder.join("rtrace.log"),
        )?);
        Ok(())
    }

    /// Waits for the trace to end, and returns its files.
    pub fn finish(&mut self) -> Result<Vec<PathBuf>> {
        let tracer = self.tracer.as_mut().context("no trace was started")?;
        daemon::wait("a trace to end", || Ok(tracer.exit_status()?.is_some()))?;
        let succeeded = tracer.exit_status()?.is_some_and(|status| status.success());
        ensure!(succeeded, "the trace of {} failed", self.name);
        shell::entries(&self.folder.join("log"))
    }

    pub fn ensure_nothing_rejected(&self) -> Result<()> {
        let rejected = self.folder.join("spool/rtrace-rejected.json");
        let size = fs::metadata(&rejected).map_or(0, |file| file.len());
        ensure!(size == 0, "OpenSearch rejected documents: {rejected:?}");
        Ok(())
    }
}

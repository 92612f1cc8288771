//! Ships the traces of three hosts through rsyslog to OpenSearch, which is restarted midway, and
//! checks what arrives against the files. It uses the configuration and queries in docs/examples.

mod answers;
mod daemon;
mod examples;
mod host;
mod store;

use self::answers::Written;
use self::host::{HOSTS, Host};
use self::store::Store;
use crate::binaries::{self, Arch};
use crate::install;
use crate::shell::{self, Run};
use anyhow::{Result, ensure};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(clap::Args)]
pub struct Options {
    /// The minimum number of events to ship
    #[arg(long, default_value_t = 200_000)]
    events: u64,
    /// Use this rtrace binary instead of a fresh build
    #[arg(long, value_name = "PATH")]
    rtrace: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    install::debian(&["curl", "hostname", "rsyslog", "rsyslog-elasticsearch"])?;
    ensure!(
        shell::is_root(),
        "this task needs root; try: sudo -E env PATH=\"$PATH\" cargo xtask pipeline"
    );
    let rtrace = binaries::chosen_or_release(options.rtrace.as_deref())?;
    let folder = tempfile::Builder::new()
        .prefix("rtrace-pipeline")
        .tempdir_in("/var/tmp")?;
    fs::set_permissions(folder.path(), Permissions::from_mode(0o755))?;
    let result = ship_and_check(&rtrace, options.events, folder.path());
    match result {
        Ok(()) => Ok(folder.close()?),
        Err(error) => Err(error.context(format!("the logs are in {:?}", folder.keep()))),
    }
}

fn ship_and_check(rtrace: &Path, events: u64, folder: &Path) -> Result<()> {
    let programs = binaries::programs(Arch::HOST)?;
    let mut store = Store::start(&folder.join("store"))?;
    let template = Command::new(rtrace)
        .args(["schema", "--format", "opensearch"])
        .read()?;
    store.ask("PUT", "_index_template/rtrace", &template)?;

    let mut hosts = Vec::new();
    for (name, service) in HOSTS {
        let mut host = Host::new(name, &folder.join(name), store.port)?;
        host.trace(rtrace, &programs, service, events.div_ceil(3))?;
        hosts.push(host);
    }
    daemon::wait("a third of the events to arrive", || {
        Ok(store.count()? >= events / 3)
    })?;
    let before = store.count()?;
    ensure!(before < events, "all events arrived before the restart");
    eprintln!("xtask: restarting OpenSearch, which has {before} documents");
    store.restart()?;

    let mut written = Written::default();
    for host in &mut hosts {
        host.finish()?
            .iter()
            .try_for_each(|file| written.add(file))?;
    }
    ensure!(
        written.lines >= events,
        "only {} lines were written",
        written.lines
    );
    daemon::wait("all lines to arrive", || {
        hosts.iter().try_for_each(Host::ensure_nothing_rejected)?;
        Ok(store.count()? >= written.lines)
    })?;
    hosts.iter().try_for_each(Host::ensure_nothing_rejected)?;
    written.compare(&store)
}

//! Fetches files by build id from debuginfod servers, into the cache that gdb and elfutils share.
//!
//! Downloads go through curl, so they use the machine's certificates and proxy settings, and rtrace
//! needs no TLS library.

use std::{
    cell::RefCell,
    env, fs, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};

use anyhow::{Result, bail};
use rustc_hash::FxHashSet;

use super::{
    file::Elf,
    find::{hex, open_regular},
};
use rtrace_model::{Notice, failure::Failure};

/// curl's exit status for an HTTP error such as 404. The server may still have other files.
const HTTP_ERROR: i32 = 22;
const SIZE_LIMIT: &str = "4294967296";

#[derive(Clone, Debug)]
pub struct Debuginfod {
    /// The servers' URLs. A server that fails is removed, so it costs one timeout and not one per
    /// binary.
    servers: RefCell<Vec<String>>,
    absent: RefCell<FxHashSet<PathBuf>>,
    cache: PathBuf,
    /// The timeout for connecting and for a stalled transfer, in seconds.
    timeout: u32,
}

impl Debuginfod {
    pub fn if_wanted(is_wanted: bool) -> Result<Option<Self>> {
        is_wanted.then(Self::from_environment).transpose()
    }

    /// Reads the settings from the environment variables that other debuginfod clients use.
    fn from_environment() -> Result<Self> {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // Skip words that are not URLs, such as elfutils' `ima:enforcing`.
        let servers = urls.split_whitespace().filter(|word| word.contains("://"));
        let servers: Vec<String> = servers
            .map(|url| url.trim_end_matches('/').into())
            .collect();
        if servers.is_empty() {
            bail!(
                Failure::usage("--debuginfod needs a server, but DEBUGINFOD_URLS has no URL")
                    .remedy("setting it to your distribution's server; sudo keeps it only with -E")
            );
        }
        let path = |name| {
            env::var_os(name)
                .filter(|it| !it.is_empty())
                .map(PathBuf::from)
        };
        let caches = path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
        let usual = caches.map(|caches| caches.join("debuginfod_client"));
        let Some(cache) = path("DEBUGINFOD_CACHE_PATH").or(usual) else {
            bail!(
                Failure::usage("--debuginfod needs a cache folder, but HOME is not set")
                    .remedy("setting DEBUGINFOD_CACHE_PATH")
            );
        };
        let timeout = env::var("DEBUGINFOD_TIMEOUT")
            .ok()
            .and_then(|it| it.parse().ok());
        Ok(Self {
            servers: servers.into(),
            absent: RefCell::default(),
            cache,
            timeout: timeout.unwrap_or(30),
        })
    }

    pub(crate) fn debug_file(&self, build_id: &[u8]) -> Option<Elf> {
        self.get(build_id, "debuginfo")
    }

    pub(crate) fn executable(&self, build_id: &[u8]) -> Option<Elf> {
        self.get(build_id, "executable")
    }

    fn get(&self, build_id: &[u8], what: &str) -> Option<Elf> {
        let id = hex(build_id);
        let kept = self.cache.join(&id).join(what);
        if id.is_empty() || self.absent.borrow().contains(&kept) {
            return None;
        }
        let open = |path: &Path| {
            Elf::parse(Arc::new(open_regular(path)?)).filter(|elf| elf.build_id == build_id)
        };
        let mut found = open(&kept);
        self.servers.borrow_mut().retain(|server| {
            if found.is_some() {
                return true;
            }
            let url = format!("{server}/buildid/{id}/{what}");
            let fetched = self.fetch(&url, &kept, |path| {
                found = open(path);
                found.is_some()
            });
            let told = fetched.map_err(|error| {
                Notice::new(
                    "debuginfod_failed",
                    format!("no debug files from {server}: {error}"),
                )
                .raise()
            });
            told.is_ok()
        });
        if found.is_none() {
            self.absent.borrow_mut().insert(kept);
        }
        found
    }

    /// Downloads `url`, and saves it as `kept` if `is_right` accepts the downloaded file.
    fn fetch(&self, url: &str, kept: &Path, is_right: impl FnOnce(&Path) -> bool) -> Result<()> {
        fs::create_dir_all(&self.cache)?;
        let download = tempfile::NamedTempFile::new_in(&self.cache)?;
        let timeout = self.timeout.to_string();
        let ran = Command::new("curl")
            .args([
                "--disable",
                "--silent",
                "--show-error",
                "--fail",
                "--location",
                "--globoff",
            ])
            .args(["--max-filesize", SIZE_LIMIT, "--speed-limit", "1000"])
            .args(["--speed-time", &timeout, "--connect-timeout", &timeout])
            .args(["--url", url])
            .stdin(Stdio::null())
            .stdout(download.reopen()?)
            .output();
        let ran = match ran {
            Err(error) if error.kind() == io::ErrorKind::NotFound => bail!("curl is not installed"),
            ran => ran?,
        };
        match ran.status.code() {
            Some(0) if is_right(download.path()) => {
                fs::create_dir_all(kept.parent().unwrap_or(&self.cache))?;
                download.persist(kept)?;
                Ok(())
            }
            Some(0) => bail!("it sent a file of another build"),
            Some(HTTP_ERROR) => Ok(()),
            _ => bail!("{}", String::from_utf8_lossy(&ran.stderr).trim()),
        }
    }
}

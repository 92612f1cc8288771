//! Fetches files by build id from debuginfod servers, into the cache that gdb and elfutils share.
//!
//! curl does the fetching: it has the machine's own certificates and proxies, and rtrace needs no
//! TLS of its own.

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

/// curl's status for an answer such as 404, after which the server is still worth asking.
const REFUSED: i32 = 22;
const LARGEST: &str = "4294967296";

#[derive(Clone, Debug)]
pub struct Debuginfod {
    /// One that fails is dropped, so that it costs one timeout and not one for each binary.
    servers: RefCell<Vec<String>>,
    absent: RefCell<FxHashSet<PathBuf>>,
    cache: PathBuf,
    /// How many seconds a server may be silent.
    patience: u32,
}

impl Debuginfod {
    pub fn if_wanted(is_wanted: bool) -> Result<Option<Self>> {
        is_wanted.then(Self::from_environment).transpose()
    }

    /// By the variables that other debuginfod clients read.
    fn from_environment() -> Result<Self> {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // Words such as `ima:enforcing` are elfutils' own.
        let servers = urls.split_whitespace().filter(|word| word.contains("://"));
        let servers: Vec<String> = servers
            .map(|url| url.trim_end_matches('/').into())
            .collect();
        if servers.is_empty() {
            bail!(
                Failure::usage("--debuginfod needs a server, and DEBUGINFOD_URLS names none")
                    .remedy("setting it to your distribution's; sudo drops it without -E")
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
                Failure::usage("--debuginfod has nowhere to keep files")
                    .remedy("setting DEBUGINFOD_CACHE_PATH")
            );
        };
        let patience = env::var("DEBUGINFOD_TIMEOUT")
            .ok()
            .and_then(|it| it.parse().ok());
        Ok(Self {
            servers: servers.into(),
            absent: RefCell::default(),
            cache,
            patience: patience.unwrap_or(30),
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

    /// Keeps what the server sends as `kept`, if it `is_right`.
    fn fetch(&self, url: &str, kept: &Path, is_right: impl FnOnce(&Path) -> bool) -> Result<()> {
        fs::create_dir_all(&self.cache)?;
        let download = tempfile::NamedTempFile::new_in(&self.cache)?;
        let patience = self.patience.to_string();
        let ran = Command::new("curl")
            .args([
                "--disable",
                "--silent",
                "--show-error",
                "--fail",
                "--location",
                "--globoff",
            ])
            .args(["--max-filesize", LARGEST, "--speed-limit", "1000"])
            .args(["--speed-time", &patience, "--connect-timeout", &patience])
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
            Some(REFUSED) => Ok(()),
            _ => bail!("{}", String::from_utf8_lossy(&ran.stderr).trim()),
        }
    }
}

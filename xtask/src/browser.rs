//! `cargo xtask browser`: drives rtrace's pages and exports in Chromium, with Playwright.

use crate::binaries::{self, Arch};
use crate::install;
use crate::shell::{self, Run};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

/// Debian 12's Node is too old for Playwright.
const NODE: &str = "nodejs=22";

pub const PAGE: &str = "tracer/html/page";

#[derive(clap::Args, Default)]
pub struct Options {
    /// Run only the files in tests/browser whose names contain this. `speed` measures the report
    filter: Option<String>,
    /// Test this binary [default: the one that the other tests run]
    #[arg(long, value_name = "FILE")]
    rtrace: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<()> {
    if install::is_debian() {
        install::debian(&["chromium", "fonts-dejavu-core"])?;
    }
    let chromium = shell::which("chromium").context("this task needs chromium on the PATH")?;
    let rtrace = match &options.rtrace {
        Some(chosen) => std::path::absolute(chosen)?,
        None => binaries::suite(Arch::HOST)?.rtrace,
    };
    let mut files = shell::entries(&folder())?;
    files.retain(|file| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let filter = options.filter.as_deref().unwrap_or(".test.");
        (name.ends_with(".test.js") || name.ends_with(".bench.js")) && name.contains(filter)
    });
    anyhow::ensure!(!files.is_empty(), "no file in tests/browser matches");
    let variables = [
        ("RTRACE_TEST_BINARY", rtrace),
        ("RTRACE_TEST_PROGRAMS", binaries::programs(Arch::HOST)?),
        ("RTRACE_TEST_CHROMIUM", chromium),
        ("RTRACE_TEST_PERFETTO_UI", crate::viewers::perfetto_ui()?),
    ];
    let assignments = variables
        .map(|(name, value)| OsString::from_iter([name.as_ref(), "=".as_ref(), value.as_os_str()]));
    install_packages()?;
    shell::as_root("env")
        .args(assignments)
        .arg(install::conda(NODE)?.join("node"))
        .args(["--test", "--test-concurrency=1", "--test-reporter=spec"])
        .args(files)
        .run()
}

/// Checks the types of the page's source.
pub fn check_types() -> Result<()> {
    install_packages()?;
    node_tool("npm")?
        .args(["exec", "--no", "--", "tsc", "--project"])
        .arg(shell::root().join(PAGE))
        .run()
}

fn folder() -> PathBuf {
    shell::root().join("tests/browser")
}

/// Runs one of Node's own programs, such as `npm`, in tests/browser.
fn node_tool(name: &str) -> Result<Command> {
    let bin = install::conda(NODE)?;
    let mut tool = Command::new(bin.join(name));
    let path = format!("{}:{}", bin.display(), std::env::var("PATH")?);
    tool.env("PATH", path).current_dir(folder());
    Ok(tool)
}

fn install_packages() -> Result<()> {
    node_tool("npm")?
        .args(["ci", "--silent", "--ignore-scripts", "--prefer-offline"])
        .args(["--no-audit", "--no-fund"])
        .run()
}

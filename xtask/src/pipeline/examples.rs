//! The files in docs/examples, which this task tests.

use crate::shell;
use anyhow::{Context, Result};
use std::fs;

pub fn read(name: &str) -> Result<String> {
    let path = shell::root().join("docs/examples").join(name);
    fs::read_to_string(&path).with_context(|| format!("cannot read {path:?}"))
}

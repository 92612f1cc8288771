//! `rtrace schema`.

pub mod flags;

use std::io::Write;

use anyhow::Result;

use super::schema::flags::{Format, Schema};
use crate::{format::json::schema, writer::destination::print};

pub fn run(settings: &Schema) -> Result<u8> {
    let document = match settings.format {
        Format::JsonSchema => schema::json_schema(),
        Format::Opensearch => schema::index_template(),
    };
    print(|out| writeln!(out, "{document:#}"))?;
    Ok(0)
}

//! `rtrace schema`.

use std::io::Write;

use anyhow::Result;

use crate::{
    cli::schema::{Format, Schema},
    output::{destination::print, json::schema},
};

pub fn run(settings: &Schema) -> Result<u8> {
    let document = match settings.format {
        Format::JsonSchema => schema::json_schema(),
        Format::Opensearch => schema::index_template(),
    };
    print(|out| writeln!(out, "{document:#}"))?;
    Ok(0)
}

//! `rtrace schema`: prints the schema of the JSON output.

pub mod flags;

use std::io::Write;

use anyhow::Result;

use super::schema::flags::{SchemaFlags, SchemaFormat};
use rtrace_format::schema;
use rtrace_writer::destination::print;

pub fn run(settings: &SchemaFlags) -> Result<u8> {
    let lines = rtrace_reports::json_lines();
    let document = match settings.format {
        SchemaFormat::JsonSchema => schema::json_schema(&lines),
        SchemaFormat::Opensearch => schema::index_template(&lines),
    };
    print(|out| writeln!(out, "{document:#}"))?;
    Ok(0)
}

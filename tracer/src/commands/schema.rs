//! `rtrace schema`.

use anyhow::Result;

use crate::{
    cli::schema::{Format, Schema},
    event::Enough,
    output::{
        destination::{Destination, Place},
        json::schema,
    },
};

pub fn run(settings: &Schema) -> Result<u8> {
    let document = match settings.format {
        Format::JsonSchema => schema::json_schema(),
        Format::Opensearch => schema::index_template(),
    };
    match Destination::open(&Place::Stdout)?.write(format!("{document:#}\n").as_bytes()) {
        Err(error) if !error.is::<Enough>() => Err(error),
        _ => Ok(0),
    }
}

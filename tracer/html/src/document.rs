//! Puts the page's files and a trace into one HTML file.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD, write::EncoderWriter};
use flate2::{Compression, write::GzEncoder};
use serde_json::{Map, json};

const PAGE: &str = concat!(
    include_str!("../page/page.html"),
    "<style>\n",
    include_str!("../page/colors.css"),
    include_str!("../page/page.css"),
    include_str!("../page/panes.css"),
    "</style>\n",
);

macro_rules! modules {
    ($($name:literal)*) => {
        [$(($name, include_str!(concat!("../page/", $name, ".js")))),*]
    };
}

/// The page's modules import each other as `#name`. An import map holds their source, so the page
/// needs no bundler.
const MODULES: &[(&str, &str)] = &modules![
    "canvas" "controls" "detail" "dom" "events" "flame" "grid" "lanes" "main" "overview" "painter"
    "panes" "profile" "search" "selection" "state" "summary" "tables" "timeline" "trace" "tracks"
    "words"
];

/// `pack` writes the trace. It is stored as base64, so nothing in it can be read as markup.
pub fn write(
    out: &mut dyn Write,
    pack: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let imports = MODULES.iter().map(|(name, source)| {
        let source = BASE64_STANDARD.encode(source);
        let url = format!("data:text/javascript;base64,{source}");
        (format!("#{name}"), url.into())
    });
    let imports = json!({"imports": Map::from_iter(imports)});
    write!(out, "{PAGE}")?;
    writeln!(out, r#"<script type="importmap">{imports}</script>"#)?;
    write!(out, r#"<script type="application/gzip" id="trace">"#)?;
    let encoded = EncoderWriter::new(&mut *out, &BASE64_STANDARD);
    let mut packed = BufWriter::new(GzEncoder::new(encoded, Compression::default()));
    pack(&mut packed)?;
    let compressed = packed.into_inner().map_err(|it| it.into_error())?;
    compressed.finish()?.finish()?;
    writeln!(out, "</script>")?;
    writeln!(out, r##"<script type="module">import "#main";</script>"##)?;
    Ok(())
}

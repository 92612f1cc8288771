//! `rtrace schema`.

#[derive(clap::Args, Debug)]
pub struct Schema {
    #[arg(long, default_value = "json-schema", ignore_case = true)]
    pub format: Format,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, PartialEq)]
pub enum Format {
    /// For any one line of --json
    JsonSchema,
    /// An index template, for PUT _index_template/rtrace
    #[value(alias = "elasticsearch")]
    Opensearch,
}

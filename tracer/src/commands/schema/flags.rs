//! `rtrace schema`.

#[derive(clap::Args, Debug)]
pub struct SchemaFlags {
    #[arg(long, default_value = "json-schema", ignore_case = true)]
    pub format: SchemaFormat,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, PartialEq)]
pub enum SchemaFormat {
    /// For any one line of --json
    JsonSchema,
    /// An index template, for PUT _index_template/rtrace
    #[value(alias = "elasticsearch")]
    Opensearch,
}

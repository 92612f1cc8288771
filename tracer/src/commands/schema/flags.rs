//! The flags of `rtrace schema`.

#[derive(clap::Args, Debug)]
pub struct SchemaFlags {
    /// The kind of schema to print
    #[arg(long, default_value = "json-schema", ignore_case = true)]
    pub format: SchemaFormat,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Eq, PartialEq)]
pub enum SchemaFormat {
    /// A JSON Schema that every line of --json output satisfies
    JsonSchema,
    /// An OpenSearch or Elasticsearch index template, for PUT _index_template/rtrace
    #[value(alias = "elasticsearch")]
    Opensearch,
}

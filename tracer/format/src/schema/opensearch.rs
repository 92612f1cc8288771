//! An index template for OpenSearch and Elasticsearch, in which all types of line share an index.

use serde_json::{Value, json};

use crate::json::{
    SCHEMA,
    member_schema::{JsonType, LineSchema, Member},
};

/// Lucene rejects a whole document if one term is over 32,766 bytes. This limit is in characters,
/// of up to four bytes each. A longer string is stored but not indexed.
const LONGEST_TERM: u32 = 8191;
/// The limit on fields in the index. The default of 1,000 is enough for rtrace's own. The rest is
/// for tags, and for fields that a log shipper adds.
const FIELDS: u32 = 2000;

pub fn index_template(lines: &[LineSchema]) -> Value {
    let mut mappings = json!({
        // A member added by a later rtrace is stored, but not indexed until the template is
        // updated.
        "dynamic": false,
        "date_detection": false,
        "dynamic_templates": [{ "tags": { "path_match": "tags.*", "mapping": keyword() } }],
    });
    for line in lines {
        add_members(&mut mappings, &line.members);
    }
    json!({
        "index_patterns": ["rtrace", "rtrace-*"],
        "version": SCHEMA,
        "template": {
            "settings": { "index.codec": "best_compression", "index.mapping.total_fields.limit": FIELDS },
            "mappings": mappings,
        },
    })
}

fn keyword() -> Value {
    json!({ "type": "keyword", "ignore_above": LONGEST_TERM })
}

fn add_members(mapping: &mut Value, members: &[Member]) {
    for member in members {
        add(&mut mapping["properties"][&member.key], &member.ty);
    }
}

fn add(mapping: &mut Value, ty: &JsonType) {
    *mapping = match ty {
        // OpenSearch has no array type: any field may hold several values.
        JsonType::Array(element) => return add(mapping, element),
        JsonType::Object(members) => {
            mapping["type"] = "object".into();
            return add_members(mapping, members);
        }
        JsonType::Integer => json!({ "type": "long" }),
        JsonType::Real => json!({ "type": "double" }),
        JsonType::Boolean => json!({ "type": "boolean" }),
        JsonType::Word | JsonType::Address => keyword(),
        JsonType::Time => json!({ "type": "date_nanos" }),
        JsonType::Base64 => json!({ "type": "binary" }),
        JsonType::Tags => json!({ "type": "object", "dynamic": true }),
        JsonType::Conflict => json!({ "type": "object", "enabled": false }),
    };
}

//! Builds the JSON Schema of a line. The schema is strict: it rejects members that it does not
//! list.

use serde_json::{Map, Value, json};

use super::calls;
use crate::json::{
    SCHEMA,
    member_schema::{JsonType, LineSchema, Member},
};

pub fn json_schema(lines: &[LineSchema]) -> Value {
    let names: Vec<&str> = lines.iter().map(|line| line.name).collect();
    let mut definitions: Map<_, _> = lines
        .iter()
        .map(|line| (line.name.to_owned(), of_line(line)))
        .collect();
    definitions.insert("args_by_name".to_owned(), args_by_name());
    let choice = |name: &&str| when("type", &[name], reference(name));
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": format!("One line of rtrace's JSON, schema {SCHEMA}"),
        "description": format!("As rtrace {} writes it. Later versions only add to it.", env!("CARGO_PKG_VERSION")),
        "type": "object",
        "required": ["ts", "seq", "type"],
        "properties": { "type": { "enum": names } },
        "allOf": names.iter().map(choice).collect::<Value>(),
        "$defs": definitions,
    })
}

fn reference(name: &str) -> Value {
    json!({ "$ref": format!("#/$defs/{name}") })
}

fn when(key: &str, values: &[&str], then: Value) -> Value {
    json!({ "if": { "properties": { key: { "enum": values } }, "required": [key] }, "then": then })
}

fn of_line(line: &LineSchema) -> Value {
    let mut schema = object(&line.members);
    schema["description"] = line.about.into();
    if matches!(line.name, "syscall" | "blocked") {
        schema["allOf"] = json!([reference("args_by_name")]);
    }
    schema
}

/// Restricts `args` to the arguments of the syscall in `name`. Syscalls with identical arguments
/// share an entry.
fn args_by_name() -> Value {
    let mut groups: Vec<(JsonType, Vec<&str>)> = Vec::new();
    for (name, args) in calls() {
        match groups.iter_mut().find(|group| group.0 == args) {
            Some(group) => group.1.push(name),
            None => groups.push((args, vec![name])),
        }
    }
    let entries = groups.iter().map(|(args, names)| {
        let then = json!({ "properties": { "args": of_type(args, false) } });
        when("name", names, then)
    });
    json!({ "allOf": entries.collect::<Value>() })
}

fn object(members: &[Member]) -> Value {
    let properties = members.iter().map(|member| {
        let mut schema = of_type(&member.ty, member.is_nullable);
        if !member.about.is_empty() {
            schema["description"] = member.about.into();
        }
        (&member.key, schema)
    });
    let mut schema = json!({
        "type": "object",
        "properties": properties.collect::<Value>(),
        "additionalProperties": false,
    });
    let required = members.iter().filter(|member| member.is_required);
    if required.clone().next().is_some() {
        schema["required"] = required.map(|member| &*member.key).collect();
    }
    schema
}

/// The schema of a type. The elements of a nullable array are nullable too.
fn of_type(ty: &JsonType, is_nullable: bool) -> Value {
    let mut schema = match ty {
        JsonType::Time => {
            json!({ "format": "date-time", "pattern": r"^[0-9-]{10}T[0-9:]{8}\.[0-9]{9}Z$" })
        }
        JsonType::Address => json!({ "pattern": "^0x[0-9a-f]+$" }),
        JsonType::Base64 => json!({ "contentEncoding": "base64" }),
        JsonType::Array(element) => json!({ "items": of_type(element, is_nullable) }),
        JsonType::Object(members) => object(members),
        JsonType::Tags => json!({ "additionalProperties": { "type": "string" } }),
        _ => json!({}),
    };
    schema["type"] = if is_nullable {
        json!([ty.name(), "null"])
    } else {
        ty.name().into()
    };
    schema
}

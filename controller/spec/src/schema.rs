//! The JSON Schema that editors use for completion. The loader checks much more.

use crate::keys::{self, Shape, Table};
use serde_json::{Map, Value, json};

pub fn schema() -> Value {
    let mut schema = of_table(&keys::SPEC);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("Steading spec");
    schema
}

fn of_table(table: &'static Table) -> Value {
    let described = table.keys().map(|key| {
        let mut schema = if key.is_required { of_shape(&key.shape) } else { or_null(&key.shape) };
        schema["description"] = json!(key.about);
        (key.name.to_owned(), schema)
    });
    let required: Vec<_> = table.keys().filter(|key| key.is_required).map(|key| key.name).collect();
    json!({
        "type": "object",
        "properties": described.collect::<Map<_, _>>(),
        "required": required,
        "additionalProperties": false,
    })
}

fn of_shape(shape: &Shape) -> Value {
    match shape {
        Shape::Text => json!({"type": "string"}),
        Shape::Scalar => json!({"type": ["string", "number", "boolean"]}),
        Shape::Integer => or_var(json!({"type": "integer", "minimum": 0})),
        Shape::Boolean => or_var(json!({"type": "boolean"})),
        Shape::Size => or_var(json!({"type": "string", "pattern": "^[0-9.]+ *([KMGTkmgt][Ii]?[Bb]?|[Bb])$"})),
        Shape::Word(words) => or_var(json!({"enum": words()})),
        Shape::Many(item) => json!({"anyOf": [of_shape(item), {"type": "array", "items": of_shape(item)}]}),
        Shape::Named(value) => json!({"type": "object", "additionalProperties": or_null(value)}),
        Shape::Map(table) => of_table(table),
        Shape::Free => json!({"type": "object"}),
        Shape::Either(shapes) => json!({"anyOf": shapes.iter().map(of_shape).collect::<Vec<_>>()}),
    }
}

fn or_null(shape: &Shape) -> Value {
    json!({"anyOf": [of_shape(shape), {"type": "null"}]})
}

fn or_var(schema: Value) -> Value {
    json!({"anyOf": [schema, {"type": "string", "pattern": "\\$\\{"}]})
}

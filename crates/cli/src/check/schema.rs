//! What the API server would refuse, judged by the CRD's own schema.

use ballast_model::{Blocker, Code};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use serde_json::Value;

use super::document::Node;

/// Returns the value without what is wrong with it, so that the rest can still be judged.
pub fn sift(node: &Node, schema: &JSONSchemaProps, path: &str, refusals: &mut Vec<Blocker>) -> Value {
    if let Some(why) = mismatch(&node.value, schema) {
        refusals.push(Blocker::new(Code::InvalidSpec, path, why));
        return Value::Null;
    }
    let mut kept = Vec::new();
    for (name, child) in &node.children {
        let path = node.path_of(path, name);
        let of_child = match (&schema.properties, &schema.items, &schema.additional_properties) {
            (Some(fields), ..) => fields.get(name),
            (_, Some(JSONSchemaPropsOrArray::Schema(each)), _)
            | (.., Some(JSONSchemaPropsOrBool::Schema(each))) => Some(&**each),
            _ => return node.value.clone(),
        };
        match of_child {
            Some(schema) => kept.push((name.clone(), sift(child, schema, &path, refusals))),
            None => {
                let known = schema.properties.iter().flat_map(|fields| fields.keys()).map(String::as_str);
                refusals.push(Blocker::new(
                    Code::InvalidSpec,
                    path,
                    format!("there is no such field{}", suggestion(name, known)),
                ));
            }
        }
    }
    for name in
        schema.required.iter().flatten().filter(|name| node.value.is_object() && node.value[*name].is_null())
    {
        refusals.push(Blocker::new(Code::InvalidSpec, node.path_of(path, name), "it is required"));
    }
    match node.value {
        Value::Array(_) => kept.into_iter().map(|(_, item)| item).collect(),
        Value::Object(_) => kept.into_iter().filter(|(_, field)| !field.is_null()).collect(),
        _ => node.value.clone(),
    }
}

fn mismatch(value: &Value, schema: &JSONSchemaProps) -> Option<String> {
    let choices: Vec<&str> = schema.enum_.iter().flatten().filter_map(|choice| choice.0.as_str()).collect();
    match (schema.type_.as_deref()?, value) {
        (_, Value::Null)
        | ("object", Value::Object(_))
        | ("array", Value::Array(_))
        | ("boolean", Value::Bool(_)) => None,
        ("string", Value::String(text)) if !choices.is_empty() && !choices.contains(&text.as_str()) => {
            Some(format!(
                "{text:?} is not one of {}{}",
                choices.join(", "),
                suggestion(text, choices.iter().copied())
            ))
        }
        ("string", Value::String(text)) => schema
            .max_length
            .filter(|most| text.chars().count() as i64 > *most)
            .map(|most| format!("it may have at most {most} characters")),
        ("integer", Value::Number(number)) if !number.is_f64() => schema
            .minimum
            .filter(|least| number.as_f64() < Some(*least))
            .map(|least| format!("it must be at least {least}")),
        ("string", Value::Number(_) | Value::Bool(_)) => {
            Some(format!("YAML reads it as {value}, not as text; put it in quotes"))
        }
        ("string", _) => Some("it must be text".into()),
        ("integer", _) => Some(format!("it must be a whole number without quotes, not {value}")),
        ("boolean", _) => Some(format!("it must be true or false without quotes, not {value}")),
        ("array", _) => Some("it must be a list".into()),
        ("object", _) => Some("it must have fields".into()),
        _ => None,
    }
}

/// Empty, or `; did you mean …?`.
pub fn suggestion<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> String {
    let scored = known.map(|name| (strsim::jaro_winkler(&typed.to_lowercase(), &name.to_lowercase()), name));
    let closest = scored.filter(|(score, _)| *score > 0.85).max_by(|a, b| a.0.total_cmp(&b.0));
    closest.map(|(_, name)| format!("; did you mean {name}?")).unwrap_or_default()
}

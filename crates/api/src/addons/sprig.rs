//! The functions that templates have besides Go's own. They behave as Sprig's of the same names.
//!
//! One whose result can be many times its arguments checks the size first. The budget sees only finished values.

use gotmpl::{Result, TemplateError, Value};

use super::budget::{OVERHEAD_BYTES, check_estimate, check_value, size};

pub type Function = fn(&[Value]) -> Result<Value>;

pub const FUNCTIONS: [(&str, Function); 25] = [
    ("default", |all| {
        Ok(all.iter().rev().find(|it| it.is_truthy()).or(all.first()).cloned().unwrap_or(Value::Nil))
    }),
    ("ternary", |all| values(all).map(|[yes, no, test]| if test.is_truthy() { yes } else { no }.clone())),
    ("fail", |all| texts(all).and_then(|[why]| Err(TemplateError::Exec(why)))),
    ("quote", |all| texts(all).map(|[text]| serde_json::Value::from(text).to_string().into())),
    ("toString", |all| texts(all).map(|[text]| text.into())),
    ("upper", |all| texts(all).map(|[text]| text.to_uppercase().into())),
    ("lower", |all| texts(all).map(|[text]| text.to_lowercase().into())),
    ("trim", |all| texts(all).map(|[text]| text.trim().into())),
    ("trimPrefix", |all| texts(all).map(|[part, text]| text.strip_prefix(&part).unwrap_or(&text).into())),
    ("trimSuffix", |all| texts(all).map(|[part, text]| text.strip_suffix(&part).unwrap_or(&text).into())),
    ("replace", |all| {
        let [old, new, text] = texts(all)?;
        let count = text.matches(&old).count();
        check_value(text.len() - count * old.len() + count * new.len())?;
        Ok(text.replace(&old, &new).into())
    }),
    ("contains", |all| texts(all).map(|[part, text]| Value::Bool(text.contains(&part)))),
    ("hasPrefix", |all| texts(all).map(|[part, text]| Value::Bool(text.starts_with(&part)))),
    ("hasSuffix", |all| texts(all).map(|[part, text]| Value::Bool(text.ends_with(&part)))),
    ("splitList", |all| {
        let [between, text] = texts(all)?;
        check_value(text.split(&between).count() * OVERHEAD_BYTES)?;
        Ok(text.split(&between).map(Value::from).collect::<Vec<_>>().into())
    }),
    ("list", |all| Ok(all.to_vec().into())),
    ("has", |all| values(all).and_then(|[item, list]| Ok(Value::Bool(items(list)?.contains(item))))),
    ("join", |all| {
        let [between, list] = values(all)?;
        let (between, items) = (text(between), items(list)?);
        check_value(items.len().saturating_sub(1) * between.len())?;
        Ok(items.iter().map(text).collect::<Vec<_>>().join(&between).into())
    }),
    ("int", |all| fold(all, |_, _| None)),
    ("add", |all| fold(all, i64::checked_add)),
    ("sub", |all| fold(all, i64::checked_sub)),
    ("mul", |all| fold(all, i64::checked_mul)),
    ("div", |all| fold(all, i64::checked_div)),
    ("max", |all| fold(all, |a, b| Some(a.max(b)))),
    ("min", |all| fold(all, |a, b| Some(a.min(b)))),
];

/// Go's own, unless the result could be huge: each verb can repeat the largest argument, at the greatest width.
pub fn printf(all: &[Value]) -> Result<Value> {
    /// `% #x` and `%q` print several characters for a byte.
    const MOST_ESCAPING: usize = 6;
    let format = all.first().and_then(Value::as_str).unwrap_or_default();
    let written = format.split(|it: char| !it.is_ascii_digit()).filter(|it| !it.is_empty());
    let passed = all.iter().filter(|_| format.contains('*')).filter_map(Value::as_int);
    let widths = written.map(|it| it.parse().unwrap_or(u64::MAX)).chain(passed.map(i64::unsigned_abs));
    // The interpreter pads to no more than this.
    let width = usize::from(u16::try_from(widths.max().unwrap_or_default()).unwrap_or(u16::MAX));
    let mut most_per_verb = 0;
    for argument in all.iter().skip(1) {
        let bytes = size(argument)?;
        let padded_parts = if argument.as_str().is_some() { 1 } else { bytes / OVERHEAD_BYTES };
        most_per_verb = most_per_verb.max(bytes * MOST_ESCAPING + padded_parts * width);
    }
    check_estimate(format.matches('%').count() * most_per_verb)?;
    // The library offers its functions only to templates.
    let arguments: String = (0..all.len()).map(|index| format!(" (index . {index})")).collect();
    gotmpl::execute(&format!("{{{{ printf{arguments} }}}}"), &all.to_vec().into()).map(Value::from)
}

fn text(value: &Value) -> String {
    if *value == Value::Nil { String::new() } else { value.to_string() }
}

fn values<const N: usize>(all: &[Value]) -> Result<[&Value; N]> {
    let exact: &[Value; N] = all
        .try_into()
        .map_err(|_| TemplateError::Exec(format!("a function takes {N} arguments, not {}", all.len())))?;
    Ok(exact.each_ref())
}

fn texts<const N: usize>(all: &[Value]) -> Result<[String; N]> {
    values(all).map(|all| all.map(text))
}

fn items(list: &Value) -> Result<&[Value]> {
    match list {
        Value::List(items) => Ok(items),
        other => Err(TemplateError::TypeMismatch { expected: "list", got: other.type_name() }),
    }
}

/// What is no number counts as zero.
fn fold(all: &[Value], step: fn(i64, i64) -> Option<i64>) -> Result<Value> {
    let mut numbers =
        all.iter().map(|it| it.as_int().or_else(|| text(it).trim().parse().ok()).unwrap_or_default());
    let result = numbers.next().and_then(|first| numbers.try_fold(first, step));
    result.map(Value::Int).ok_or_else(|| TemplateError::Exec("the arithmetic has no result".into()))
}

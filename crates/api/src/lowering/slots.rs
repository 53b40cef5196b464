//! Replication slots, which both dialects spell alike.

use std::collections::BTreeMap;

use ballast_model::{Decoding, PermanentSlot};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::findings::Findings;
use crate::kubeblocks::text;

pub type WrittenSlots = BTreeMap<String, Option<Slot>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Slot {
    #[serde(rename = "type")]
    pub type_: Option<String>,
    pub database: Option<String>,
    pub plugin: Option<String>,
}

pub fn lower(path: &str, written: Option<&WrittenSlots>, findings: &mut Findings) -> Vec<PermanentSlot> {
    let mut slots = Vec::new();
    for (name, slot) in written.into_iter().flatten() {
        let (field, Slot { type_, database, plugin }) =
            (format!("{path}[{name}]"), &slot.clone().unwrap_or_default());
        check_name(&field, name, findings);
        let decoding = match (text(type_), text(database), text(plugin)) {
            (None | Some("physical"), None, None) => None,
            (None | Some("logical"), Some(database), Some(plugin)) => {
                Some(Decoding { database: database.into(), plugin: plugin.into() })
            }
            _ => findings.give_up(&field, "a slot is physical, or logical with a database and a plugin"),
        };
        slots.push(PermanentSlot { name: name.clone(), decoding });
    }
    slots
}

pub fn check_name(field: &str, name: &str, findings: &mut Findings) {
    let is_allowed = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '_';
    if !(1..=63).contains(&name.len()) || !name.chars().all(is_allowed) || name.starts_with("ballast_") {
        findings.refuse(
            field,
            "a slot's name has up to 63 lower-case letters, digits and '_', and does not begin with ballast_",
        );
    }
}

//! Collects every field that is refused or ignored, so that one edit can mend them all.

use std::fmt::Display;

use ballast_model::{Blocker, Code};

use crate::schema::Opaque;

#[derive(Default)]
pub struct Findings(pub Vec<Blocker>);

impl Findings {
    pub fn refuse(&mut self, field: impl Into<String>, why: impl AsRef<str>) {
        self.0.push(Blocker::new(Code::InvalidSpec, field, why));
    }

    /// As [`Findings::refuse`], for where nothing more can be read.
    pub fn give_up<T>(&mut self, field: impl Into<String>, why: impl AsRef<str>) -> Option<T> {
        self.refuse(field, why);
        None
    }

    pub fn ignore(&mut self, field: impl Into<String>, why: impl AsRef<str>) {
        self.0.push(Blocker::new(Code::FieldIgnored, field, why));
    }

    pub fn refuse_unsupported(&mut self, parent: &str, fields: &[(&str, &Opaque)]) {
        for (name, _) in fields.iter().filter(|(_, value)| !value.is_unset()) {
            self.refuse(format!("{parent}.{name}"), "this release of Ballast does not support it");
        }
    }

    pub fn has_refusal(&self) -> bool {
        self.0.iter().any(|finding| finding.code == Code::InvalidSpec)
    }
}

/// "a, b, c", without repeats.
pub fn choices(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    items.dedup();
    items.join(", ")
}

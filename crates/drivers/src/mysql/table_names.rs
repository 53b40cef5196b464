//! `lower_case_table_names`, which is fixed when the data is created. A server opens the data only if it is
//! told the same, so a file beside the data says it, in every copy and backup.

use std::{io, path::Path};

use ballast_engines::mysql::LOWER_CASE_TABLE_NAMES;
use ballast_model::Parameters;

use super::config;
use crate::{files, unquoted};

#[derive(Clone, Copy, PartialEq)]
pub enum TableNames {
    AsWritten,
    LowerCase,
}

impl TableNames {
    pub fn of(data: &Path) -> Self {
        if data.join(LOWER_CASE_TABLE_NAMES).exists() { Self::LowerCase } else { Self::AsWritten }
    }

    pub fn from_value(value: &str) -> Self {
        if unquoted(value) == Self::LowerCase.value() { Self::LowerCase } else { Self::AsWritten }
    }

    pub fn wanted(parameters: &Parameters) -> Self {
        parameter(parameters).map_or(Self::AsWritten, Self::from_value)
    }

    pub fn note_in(self, data: &Path) -> io::Result<()> {
        match self {
            Self::AsWritten => Ok(()),
            Self::LowerCase => files::write(&data.join(LOWER_CASE_TABLE_NAMES), ""),
        }
    }

    pub fn argument(self) -> String {
        format!("--{LOWER_CASE_TABLE_NAMES}={}", self.value())
    }

    pub fn objection(self, parameters: &Parameters) -> Option<String> {
        parameter(parameters).filter(|it| unquoted(it) != self.value()).map(|_| {
            format!("{LOWER_CASE_TABLE_NAMES} was fixed at {} when the data was created", self.value())
        })
    }

    fn value(self) -> &'static str {
        if self == Self::LowerCase { "1" } else { "0" }
    }
}

fn parameter(parameters: &Parameters) -> Option<&str> {
    parameters
        .iter()
        .find(|(name, _)| config::canonical(name) == LOWER_CASE_TABLE_NAMES)
        .map(|it| it.1.as_str())
}

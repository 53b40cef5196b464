//! Importing a running server by logical replication, which is also how new members get the data in an online upgrade.
//!
//! `checks` looks for what could not be carried, and changes nothing. `guards` publishes the source's tables and refuses
//! changes to its schema. `copy` dumps each database as of its slot's snapshot, and `compare` checks the result. From then
//! on each `link` replicates one database, and `globals` keeps roles and settings alike. `fence` ends the source's
//! writes for the cut-over. `marker` records how far all this is, and `upkeep` is the work of a primary that serves.

mod checks;
mod compare;
mod copy;
mod fence;
mod globals;
mod guards;
mod importer;
mod link;
mod marker;
mod sessions;
mod source;
mod upkeep;

use ballast_model::{Import, Lineage, Parameters};
use ballast_protocol::{appointed::ImportStatus, member::Health};

pub(super) use self::checks::before_online_upgrade;
use self::{importer::PgImporter, source::Source, upkeep::Duty};
use super::{Error, Postgresql, Result};
use crate::{Context, import::ImportTask, task::Task};

/// It is the same in every online upgrade, so that the old primary knows what to clean up.
const NAME_IN_UPGRADE: &str = "import_0000000000000000";

/// Of the schema and the publication on the source. A slot and its subscription add their database's id.
fn name(import: &Import, lineage: &Lineage) -> String {
    if import.is_for_upgrade() { NAME_IN_UPGRADE.into() } else { format!("import_{lineage}") }
}

pub fn is_slot(name: &str) -> bool {
    let parts = name.strip_prefix("import_").and_then(|it| it.split_once('_'));
    parts.is_some_and(|(id, database)| {
        id.len() == 16 && u64::from_str_radix(id, 16).is_ok() && database.parse::<u32>().is_ok()
    })
}

/// The work beside a primary's steps.
#[derive(Default)]
pub struct Imports {
    task: Option<ImportTask>,
    upkeep: Option<(Duty, Task)>,
}

impl Postgresql {
    pub(super) fn run_imports(&mut self, health: &Health, context: &Context) -> Option<ImportStatus> {
        // A server that is slow to answer is no reason to begin a copy again.
        if !matches!(health, Health::Primary { .. }) || self.layout.borrowed.exists() {
            return None;
        }
        let assignment = context.assignment.as_ref()?;
        let duty = match assignment.as_source {
            _ if assignment.is_importing() || context.is_paused() => None,
            Some(_) => Some(Duty::BeSource),
            None => Some(Duty::CleanUp),
        };
        if self.imports.upkeep.as_ref().map(|it| it.0) != duty {
            self.imports.upkeep = duty.map(|duty| (duty, Task::spawn(upkeep::keep_trying(duty))));
        }
        ImportTask::converge(&mut self.imports.task, context, |job| PgImporter::new(job, self.layout.clone()))
    }
}

/// The options of `initdb` that make the database `postgres` sort and encode text as the source's does.
pub async fn locale_options(import: &Import, context: &Context) -> Result<Parameters> {
    const OPTIONS: &str = "SELECT key, value FROM pg_database it, to_jsonb(it) columns, jsonb_each_text(jsonb_build_object(\
        'encoding', pg_encoding_to_char(encoding), 'lc-collate', datcollate, 'lc-ctype', datctype, \
        'locale-provider', CASE columns ->> 'datlocprovider' WHEN 'i' THEN 'icu' WHEN 'b' THEN 'builtin' END, \
        CASE columns ->> 'datlocprovider' WHEN 'b' THEN 'builtin-locale' ELSE 'icu-locale' END, \
        coalesce(columns ->> 'datlocale', columns ->> 'daticulocale'), 'icu-rules', columns ->> 'daticurules')) \
        WHERE datname = 'postgres' AND value IS NOT NULL";
    let password = crate::import::password(import, context);
    let password = password
        .ok_or_else(|| Error::Unexpected(format!("there is no password for {}", import.source.host)))?;
    let rows = Source::new(import, password).administration().await?.rows(OPTIONS, &[]).await?;
    rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
}

#[test]
fn only_an_imports_own_slots_are_taken_for_that() {
    assert!(is_slot(&format!("{NAME_IN_UPGRADE}_16384")));
    assert!(!is_slot("import_orders_1") && !is_slot(NAME_IN_UPGRADE));
}

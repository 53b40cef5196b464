//! What a cluster's manifest asks for: backups, and a restore.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Cron, Period, parse_time};
use crate::{
    Blueprint, Catalogue, ComponentSpec, Opaque,
    kubeblocks::{Findings, choices, text},
    labels::Labels,
    lowering::requests,
    without_nulls,
};

pub const RESTORE_ANNOTATION: &str = "kubeblocks.io/restore-from-backup";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DesiredBackups {
    /// Absent if the manifest leaves the schedule to whoever edits that.
    pub settings: Option<ClusterBackup>,
    /// Deleting the cluster deletes its backups.
    pub wipes: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct ClusterBackup {
    pub enabled: bool,
    pub method: Option<String>,
    pub cron_expression: Option<String>,
    pub retention_period: Option<String>,
    pub retention_count: Option<u32>,
    pub repo_name: Option<String>,
    pub starting_deadline_minutes: Option<u32>,
    pub pitr_enabled: bool,
    pub continuous_method: Option<String>,
    pub verify_cron_expression: Option<String>,
    pub incremental_backup_enabled: bool,
    pub incremental_cron_expression: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DesiredRestore {
    pub source: RestoreSource,
    pub time: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RestoreSource {
    Backup(String),
    /// Any archive of a cluster of this name.
    Cluster {
        name: String,
        uid: Option<String>,
    },
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Annotated {
    name: Option<String>,
    namespace: Option<String>,
    restore_time: Option<String>,
    #[serde(flatten)]
    rest: BTreeMap<String, Opaque>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    source: WrittenSource,
    pitr: Option<String>,
    #[serde(default)]
    parameters: Opaque,
}

#[derive(Deserialize)]
struct WrittenSource {
    kind: String,
    name: Option<String>,
    namespace: Option<String>,
}

fn read<T: DeserializeOwned>(field: &str, written: &Opaque, findings: &mut Findings) -> Option<T> {
    let written = Some(written).filter(|it| !it.is_unset())?;
    serde_json::from_value(without_nulls(written))
        .inspect_err(|error| findings.refuse(field, error.to_string()))
        .ok()
}

fn with_data<'a>(
    blueprint: &'a mut Blueprint,
    catalogue: &'a Catalogue,
) -> impl Iterator<Item = &'a mut ComponentSpec> {
    blueprint
        .components
        .values_mut()
        .filter(|it| catalogue.definition(&it.definition).is_some_and(|it| it.backup.is_some()))
}

/// `spec.backup`.
pub fn settings(
    written: &Opaque,
    blueprint: Option<&Blueprint>,
    catalogue: &Catalogue,
    findings: &mut Findings,
) -> Option<ClusterBackup> {
    let settings: ClusterBackup = read("spec.backup", written, findings)?;
    let cron = text(&settings.cron_expression);
    findings.check::<Cron>("spec.backup.cronExpression", cron);
    findings.check::<Cron>("spec.backup.verifyCronExpression", text(&settings.verify_cron_expression));
    findings.check::<Period>("spec.backup.retentionPeriod", text(&settings.retention_period));
    if settings.retention_count == Some(0) {
        findings.refuse("spec.backup.retentionCount", "it must be at least 1");
    }
    if settings.starting_deadline_minutes > Some(1440) {
        findings.refuse("spec.backup.startingDeadlineMinutes", "it must be from 0 to 1440");
    }
    if settings.incremental_backup_enabled {
        findings.ignore(
            "spec.backup.incrementalBackupEnabled",
            "every backup is a full one; pitrEnabled covers the time between them",
        );
    }
    let has_addon = blueprint.iter().flat_map(|it| it.components.values()).any(|it| it.addon.is_some());
    if has_addon && (settings.enabled || settings.pitr_enabled) {
        findings.refuse("spec.backup", "this release of Ballast has no backups for add-ons");
    }
    let definitions = blueprint
        .iter()
        .flat_map(|it| it.components.values())
        .filter_map(|it| catalogue.definition(&it.definition));
    for (engine, rules) in definitions.filter_map(|it| Some((&it.name, it.backup.as_ref()?))) {
        let methods = [
            ("method", settings.enabled, &settings.method, Some(&rules.full)),
            ("continuousMethod", settings.pitr_enabled, &settings.continuous_method, rules.log.as_ref()),
        ];
        for (field, _, name, method) in methods.into_iter().filter(|it| it.1) {
            match (method, text(name)) {
                (None, _) => findings.refuse(
                    "spec.backup.pitrEnabled",
                    format!("{engine} cannot be restored to a point in time"),
                ),
                // Before 0.7 these two stood for an engine's usual method.
                (Some(_), Some("backupTool" | "snapshot")) => {}
                (Some(method), Some(name)) if !method.is_called(name) => findings.refuse(
                    format!("spec.backup.{field}"),
                    format!("{name:?} is no method of {engine}; choose from: {}", choices(method.names())),
                ),
                _ => {}
            }
        }
    }
    Some(settings)
}

/// Where a cluster is, and the two ways in which its manifest can ask for a restore.
pub struct RestoreInputs<'a> {
    pub namespace: Option<&'a str>,
    pub annotations: &'a Labels,
    pub restore: &'a Opaque,
}

impl RestoreInputs<'_> {
    pub fn lower(&self, blueprint: &mut Blueprint, catalogue: &Catalogue, findings: &mut Findings) {
        let mut entries: Vec<String> =
            with_data(blueprint, catalogue).map(|it| it.entry_name().to_owned()).collect();
        entries.dedup();
        let mut restores = self.annotated(&entries, findings);
        if let Some(Written { source, pitr, parameters }) = read("spec.restore", self.restore, findings) {
            findings.ignore_if_set(
                "spec.restore.parameters",
                &parameters,
                "the first member is restored, and the others copy it",
            );
            match &entries[..] {
                _ if source.kind != "Backup" => findings.refuse("spec.restore.source.kind", "choose from: Backup"),
                [only] if restores.is_empty() => {
                    let written = Annotated { name: source.name, namespace: source.namespace, restore_time: pitr, ..Annotated::default() };
                    restores.extend(self.desired_restore("spec.restore", &written, findings).map(|it| (only.clone(), it)));
                }
                _ => findings.refuse("spec.restore", format!("it is for a cluster with one component that holds data, and without {RESTORE_ANNOTATION}")),
            }
        }
        for spec in with_data(blueprint, catalogue) {
            let Some(restore) = restores.get(spec.entry_name()) else { continue };
            let bootstrap = &mut spec.bootstrap;
            if bootstrap.origin.source().is_some()
                || bootstrap.origin.import().is_some()
                || bootstrap.move_in.is_some()
                || bootstrap.restore.replace(restore.clone()).is_some()
            {
                findings.refuse(
                    requests::path(RESTORE_ANNOTATION),
                    "the manifest also asks for data from elsewhere; keep one of the two",
                );
            }
        }
    }

    fn annotated(&self, entries: &[String], findings: &mut Findings) -> BTreeMap<String, DesiredRestore> {
        let field = &requests::path(RESTORE_ANNOTATION);
        let written = self.annotations.get(RESTORE_ANNOTATION).filter(|it| !it.trim().is_empty());
        let written = written.map(|json| serde_json::from_str::<BTreeMap<String, Annotated>>(json));
        let written = match written {
            None => BTreeMap::new(),
            Some(Ok(written)) if !written.is_empty() => written,
            // The parser's words could quote a password.
            Some(_) => findings
                .give_up(field, r#"write it like {"<component>": {"name": "<backup>"}}"#)
                .unwrap_or_default(),
        };
        let mut restores = BTreeMap::new();
        for (entry, written) in written {
            if !entries.contains(&entry) {
                findings.refuse(
                    field,
                    format!("no component {entry:?} holds data; choose from: {}", choices(entries)),
                );
            }
            for key in written.rest.iter().filter(|it| !it.1.is_unset()).map(|it| it.0.as_str()) {
                match key {
                    "volumeRestorePolicy" | "doReadyRestoreAfterClusterRunning" | "managementPolicy" => {}
                    "restoreEnv" | "restoreParameters" | "connectionPassword" | "encryptedSystemAccounts" => {
                        findings.ignore(field, format!("{key} has no effect"))
                    }
                    // A misspelt time would restore another one.
                    _ => findings.refuse(
                        field,
                        format!("there is no key {key:?}; choose from: name, namespace, restoreTime"),
                    ),
                }
            }
            restores.extend(self.desired_restore(field, &written, findings).map(|it| (entry, it)));
        }
        restores
    }

    fn desired_restore(
        &self,
        field: &str,
        written: &Annotated,
        findings: &mut Findings,
    ) -> Option<DesiredRestore> {
        if let Some((other, _)) =
            text(&written.namespace).zip(self.namespace).filter(|(other, own)| other != own)
        {
            findings.refuse(field, format!("a backup of the namespace {other} can be restored only there"));
        }
        let time = text(&written.restore_time)
            .map(parse_time)
            .transpose()
            .inspect_err(|why| findings.refuse(field, why))
            .ok()?;
        let name = text(&written.name).or_else(|| findings.give_up(field, "name the backup"))?;
        Some(DesiredRestore { source: RestoreSource::Backup(name.into()), time })
    }
}

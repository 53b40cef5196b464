//! `list-backups` and `describe-backup`.

use std::fmt::Write;

use anyhow::Result;
use ballast_api::{
    dataprotection::{Backup, BackupStatus, TimeRange},
    labels,
};
use indicatif::HumanBytes;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::list::Scope;
use crate::{
    output::{self, cell},
    session::Session,
};

fn time(time: Option<Timestamp>) -> String {
    output::time(time.map(Time))
}

/// Rounded inwards, so that both ends can be asked for.
fn span(TimeRange { start, end }: &TimeRange) -> String {
    let start = Timestamp::from_second(start.as_second() + 1).unwrap_or(*start).min(*end);
    format!("{start:.0} to {end:.0}")
}

/// Newest first, with a gap between each two.
fn ranges(status: &BackupStatus) -> Option<String> {
    let spans: Vec<String> = status.time_range.iter().chain(&status.earlier_ranges).map(span).collect();
    (!spans.is_empty()).then(|| spans.join(", "))
}

pub async fn list(session: &Session, scope: &Scope) -> Result<()> {
    let cluster = |backup: &Backup| backup.labels().get(labels::CLUSTER).cloned().unwrap_or_default();
    let mut backups: Vec<Backup> = session.list(scope.all_namespaces, &scope.selector).await?;
    backups.retain(|it| scope.includes(&cluster(it)));
    backups.sort_by_key(|it| it.record().map_or(Timestamp::MAX, |it| it.started));
    let header = [
        "SOURCE-CLUSTER",
        "METHOD",
        "STATUS",
        "TOTAL-SIZE",
        "DURATION",
        "COMPLETION-TIME",
        "EXPIRATION",
        "VERIFIED",
        "RESTORABLE",
        "REASON",
    ];
    scope.print(session, &backups, &header, |backup| {
        let status = backup.status.clone().unwrap_or_default();
        let ranges = ranges(&status);
        vec![
            cell(Some(cluster(backup))),
            backup.spec.backup_method.clone(),
            format!("{:?}", backup.phase()),
            cell(status.total_size),
            cell(status.duration),
            time(status.completion_timestamp),
            time(status.expiration),
            cell(backup.verification_phase().map(|it| format!("{it:?}"))),
            cell(ranges),
            status.outline.reason.unwrap_or_default(),
        ]
    })
}

pub async fn describe(session: &Session, name: &str) -> Result<()> {
    let backup = super::backup::find(session, name).await?;
    let (status, record, mut text) =
        (backup.status.clone().unwrap_or_default(), backup.record(), String::new());
    let ranges = ranges(&status);
    let verification = status.verification.map(|it| {
        let took = it.duration.map(|it| format!(" in {it}")).unwrap_or_default();
        format!("{:?}{took}, begun {}. {}", it.result, time(Some(it.start_timestamp)), it.message)
    });
    let passphrase = record.and_then(|it| it.location()?.passphrase.as_ref());
    let facts = [
        ("Name", Some(name.to_owned())),
        ("Status", Some(format!("{:?}", backup.phase()))),
        ("Cluster", record.map(|it| format!("{} ({} {})", it.cluster, it.definition, it.version))),
        ("Method", status.method.map(|it| format!("{it}, asked for as {}", backup.spec.backup_method))),
        ("Repository", status.backup_repo_name),
        ("Path", status.path),
        ("Passphrase", passphrase.map(|it| format!("the key {} of the Secret {}", it.key, it.name))),
        ("Progress", status.progress.map(|it| it.to_string())),
        ("Started", status.start_timestamp.map(|it| time(Some(it)))),
        ("Duration", status.duration),
        ("Expires", status.expiration.map(|it| time(Some(it)))),
        ("Restorable", ranges),
        ("Verification", verification),
    ];
    for (label, value) in facts.into_iter().filter_map(|(label, value)| Some((label, value?))) {
        writeln!(text, "{:<14}{value}", format!("{label}:"))?;
    }
    let taken = record
        .iter()
        .flat_map(|it| &it.group_backups)
        .filter_map(|it| Some((&it.component, it.taken.as_ref()?)));
    let rows: Vec<_> = taken
        .map(|(component, it)| {
            let [raw, stored] = [it.raw_bytes, it.stored_bytes].map(|it| HumanBytes(it).to_string());
            vec![component.clone(), raw, stored, cell(Some(&it.extent.words)), it.manifest.key.clone()]
        })
        .collect();
    if !rows.is_empty() {
        write!(text, "\n{}", output::table(&["COMPONENT", "DATA", "STORED", "POSITION", "MANIFEST"], rows))?;
    }
    for (at, why) in record.iter().flat_map(|it| &it.failures) {
        write!(text, "\nAn attempt failed at {at:.0} on {why}\n")?;
    }
    for blocker in &status.outline.blockers {
        write!(text, "\n{blocker}\n  Remedy: {}\n", blocker.remedy)?;
    }
    output::print(text)
}

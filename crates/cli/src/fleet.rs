//! `ballast explain -A`: every blocker there is, oldest first.

use anyhow::Result;
use ballast_api::dataprotection::BackupRepo;
use ballast_model::{Blocker, Code};
use jiff::Timestamp;
use kube::{Api, ResourceExt, api::ListParams};
use serde::Serialize;

use crate::{
    output::{self, Data, age, cell},
    overview::Overview,
    session::{Session, call},
};

#[derive(Serialize)]
struct Row {
    namespace: Option<String>,
    owner: String,
    #[serde(flatten)]
    blocker: Blocker,
}

pub async fn run(session: &Session, data: Option<Data>) -> Result<()> {
    let (clusters, mut rows) = (session.clusters(true, "").await?, Vec::new());
    for cluster in &clusters {
        let since = cluster.meta().creation_timestamp.as_ref().map(|it| it.0);
        let unseen = || {
            vec![Blocker {
                since,
                ..Blocker::new(Code::Reconciling, cluster.title(), "it has no status yet")
            }]
        };
        let blockers = cluster.summary().map_or_else(unseen, |it| it.blockers);
        rows.extend(blockers.into_iter().map(|blocker| Row {
            namespace: cluster.meta().namespace.clone(),
            owner: cluster.title(),
            blocker,
        }));
    }
    // Backups may be off, or this user may not see repositories.
    let repos = call(Api::<BackupRepo>::all(session.client.clone()).list(&ListParams::default())).await;
    for repo in repos.into_iter().flatten() {
        let owner = format!("BackupRepo/{}", repo.name_any());
        rows.extend(repo.outline().blockers.into_iter().map(|blocker| Row {
            namespace: None,
            owner: owner.clone(),
            blocker,
        }));
    }
    // It is about how a manifest is written, and holds nothing up.
    rows.retain(|it| it.blocker.code != Code::FieldIgnored);
    rows.sort_by_key(|it| it.blocker.since);
    session.operator_trouble().await.inspect(|trouble| eprintln!("{trouble}\n"));
    let now = Timestamp::now();
    let line = |Row { namespace, owner, blocker }: Row| {
        let (since, evidence) =
            (age(blocker.since.unwrap_or(now), now), blocker.evidence.lines().next().unwrap_or_default());
        vec![
            since,
            cell(namespace),
            owner,
            format!("{:?}", blocker.severity()),
            blocker.code.to_string(),
            blocker.object.clone(),
            evidence.into(),
        ]
    };
    match data {
        Some(data) => data.print_list(&rows),
        None if rows.is_empty() => {
            output::print(format_args!("Nothing is awaited in {} clusters.\n", clusters.len()))
        }
        None => output::print(output::table(
            &["FOR", "NAMESPACE", "OWNER", "SEVERITY", "CODE", "OBJECT", "EVIDENCE"],
            rows.into_iter().map(line),
        )),
    }
}

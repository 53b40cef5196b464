//! A cluster as a tree: its root cause, then components, members, and under each its other blockers.

use anyhow::Result;
use ballast_api::{AnyCluster, Component, MemberStatus};
use ballast_model::{Blocker, Severity};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use crate::{
    output::{self, Data, age},
    overview::Overview,
    session::Session,
};

pub async fn run(session: &Session, name: &str, data: Option<Data>) -> Result<()> {
    let cluster = session.cluster(name).await?;
    let (components, operator) = (session.components(&cluster).await?, session.operator_trouble().await);
    if let Some(data) = data {
        let members: Vec<_> =
            components.iter().flat_map(|it| &it.status).flat_map(|it| &it.members).collect();
        let status = match &cluster {
            AnyCluster::KubeBlocks(it) => json!(it.status),
            AnyCluster::Zalando(_) => json!(cluster.summary()),
        };
        return output::print(
            data.text(&json!({"operatorTrouble": operator, "status": status, "members": members}))?,
        );
    }
    output::print(
        operator.map(|trouble| trouble + "\n\n").unwrap_or_default()
            + &tree(&cluster, &components, Timestamp::now()),
    )
}

pub fn tree(cluster: &AnyCluster, components: &[Component], now: Timestamp) -> String {
    let Some(summary) = cluster.summary().filter(|_| cluster.is_ballasts()) else {
        let hint = if cluster.is_ballasts() {
            ""
        } else {
            " Beside Zalando's, Ballast needs the annotation acid.zalan.do/controller: ballast."
        };
        return format!("{} has no status. Is the operator running?{hint}\n", cluster.title());
    };
    let mut unplaced = summary.blockers.clone();
    let cause = (summary.worst() == Some(Severity::Fault)).then(|| unplaced.remove(0));
    // Work that a fault holds up is not helped by waiting.
    for waiting in unplaced.iter_mut().filter(|it| cause.is_some() && it.needs_nothing()) {
        waiting.remedy.clear();
    }
    let mut take = |depth: usize, is_its: &dyn Fn(&Blocker) -> bool| -> Vec<String> {
        unplaced.extract_if(.., |it| is_its(it)).map(|it| blocker(&it, depth, now)).collect()
    };
    let (mut below, catalogue) = (Vec::new(), ballast_api::catalogue());
    for component in components {
        let status = component.status.clone().unwrap_or_default();
        let mut members = Vec::new();
        for it in &status.members {
            let claims = component.spec.shape(&component.name_any(), &it.name).claims();
            let claims = claims.map(|claim| format!("PersistentVolumeClaim/{}", claim.name_for(&it.name)));
            let objects: Vec<String> = claims.chain([format!("Pod/{}", it.name)]).collect();
            members.push(member(it, component.spec.has_roles(&catalogue)));
            members.extend(take(3, &|blocker| objects.contains(&blocker.object)));
        }
        let facts = [
            Some(format!("{:?}", status.summary.phase)),
            status.slots.as_ref().map(|slots| format!("{} slots", slots.len())),
            component.spec.is_leaving().then(|| "leaving".to_owned()),
        ];
        below.push(format!("  Component/{}: {}", component.name_any(), listed(facts)));
        below.extend(take(2, &|blocker| status.summary.blockers.iter().any(|it| it.is_same_cause(blocker))));
        below.extend(members);
    }
    let mut lines = vec![format!("{}: {:?}", cluster.title(), summary.phase)];
    if summary.observed_generation != cluster.meta().generation {
        lines.push("  The operator has not seen the latest edit. Is it running?".into());
    }
    lines.extend(cause.map(|cause| blocker(&cause, 1, now)));
    lines.extend(take(1, &|_| true).into_iter().chain(below));
    lines.join("\n") + "\n"
}

fn listed(facts: impl IntoIterator<Item = Option<String>>) -> String {
    facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

fn member(member: &MemberStatus, has_roles: bool) -> String {
    let instead = if has_roles {
        "no role"
    } else if member.ready {
        "ready"
    } else {
        "not ready"
    };
    let facts = [
        Some(member.role.map_or(instead.to_owned(), |role| format!("{role:?}").to_lowercase())),
        member.pod_uid.is_none().then(|| "no pod".to_owned()),
        member.is_synchronous.then(|| "synchronous".to_owned()),
        member.running_version.as_ref().map(|version| format!("version {version}")),
        member.node.as_ref().map(|node| format!("on {node}")),
    ];
    format!("    Pod/{}: {}", member.name, listed(facts))
}

pub fn blocker(blocker: &Blocker, depth: usize, now: Timestamp) -> String {
    let Blocker { code, object, since, evidence, remedy } = blocker;
    let indent = "  ".repeat(depth);
    let remedy = if remedy.is_empty() { String::new() } else { format!("\nRemedy: {remedy}") };
    let details = format!("\n{evidence}{remedy}").replace('\n', &format!("\n{indent}  "));
    format!("{indent}{code} on {object}, for {}{details}", age(since.unwrap_or(now), now))
}

#[cfg(test)]
mod tests {
    use ballast_api::{ComponentStatus, Dialect, Phase, Summary, kubeblocks::Cluster};
    use ballast_model::Code;

    use super::*;

    #[test]
    fn the_root_cause_comes_first_and_no_remedy_says_to_wait_for_it() {
        let now = Timestamp::UNIX_EPOCH;
        let mut cluster: Cluster =
            serde_saphyr::from_str(include_str!("../../../examples/postgresql.yaml")).unwrap();
        let lowered = cluster.lower(&ballast_api::catalogue(), &Default::default());
        let (name, spec) = lowered.blueprint.unwrap().components.pop_first().unwrap();
        let blockers = vec![
            Blocker::new(Code::AwaitingMembers, format!("Component/{name}"), "nothing is created yet"),
            Blocker::on_pod(Code::ImagePullFailed, format!("{name}-0"), "not found"),
        ];
        let status = ComponentStatus {
            summary: Summary::new(None, Phase::Creating, blockers, &Summary::default(), now),
            members: vec![serde_json::from_value(json!({"name": format!("{name}-0")})).unwrap()],
            ..ComponentStatus::default()
        };
        let component = Component { status: Some(status), ..Component::new(&name, spec) };
        cluster.status = Some(cluster.next_status(&[&component], Vec::new(), now).0);
        let text = tree(&cluster.into(), &[component], now);
        assert!(text.lines().nth(1).unwrap().contains("ImagePullFailed"), "{text}");
        assert!(text.contains("nothing is created yet") && !text.contains("Remedy: None"), "{text}");
    }

    #[test]
    fn a_blocker_shows_its_age_evidence_and_remedy() {
        let since = Some(Timestamp::UNIX_EPOCH);
        let crashed = Blocker { since, ..Blocker::on_pod(Code::ContainerCrashed, "pg-0", "exit 1:\nboom") }
            .with_remedy("Mend it.");
        let text = blocker(&crashed, 0, Timestamp::from_second(90).unwrap());
        assert_eq!(text, "ContainerCrashed on Pod/pg-0, for 1m 30s\n  exit 1:\n  boom\n  Remedy: Mend it.");
    }
}

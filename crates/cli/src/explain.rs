//! A cluster as a tree: components, members, and each blocker with its evidence, age and remedy.

use ballast_api::{Component, MemberStatus, kubeblocks::Cluster};
use ballast_model::Blocker;
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;

pub fn tree(cluster: &Cluster, components: &[Component], now: Timestamp) -> String {
    let Some(status) = &cluster.status else {
        return format!("Cluster/{} has no status. Is the operator running?\n", cluster.name_any());
    };
    let mut lines = vec![format!("Cluster/{}: {:?}", cluster.name_any(), status.summary.phase)];
    if status.summary.observed_generation != cluster.metadata.generation {
        lines.push("  The operator has not seen the latest edit. Is it running?".into());
    }
    for component in components {
        let status = component.status.clone().unwrap_or_default();
        lines.push(format!("  Component/{}: {:?}", component.name_any(), status.summary.phase));
        lines.extend(status.members.iter().map(member));
    }
    lines.extend(status.summary.blockers.iter().map(|it| blocker(it, now)));
    lines.join("\n") + "\n"
}

fn member(member: &MemberStatus) -> String {
    let facts = [
        Some(member.role.map_or("no role".to_owned(), |role| format!("{role:?}").to_lowercase())),
        member.witness.then(|| "witness".to_owned()),
        member.running_version.as_ref().map(|version| format!("version {version}")),
        member.node.as_ref().map(|node| format!("on {node}")),
    ];
    format!("    Pod/{}: {}", member.name, facts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

fn blocker(blocker: &Blocker, now: Timestamp) -> String {
    let age = SignedDuration::from_secs(
        blocker.since.map_or(0, |since| now.duration_since(since).as_secs().max(0)),
    );
    let evidence = blocker.evidence.replace('\n', "\n  ");
    format!(
        "\n{} on {}, for {age:#}\n  {evidence}\n  Remedy: {}",
        blocker.code, blocker.object, blocker.remedy
    )
}

#[cfg(test)]
mod tests {
    use ballast_model::Code;

    use super::*;

    #[test]
    fn a_blocker_shows_its_age_evidence_and_remedy() {
        let since = Some(Timestamp::UNIX_EPOCH);
        let crashed = Blocker { since, ..Blocker::on_pod(Code::ContainerCrashed, "pg-0", "exit 1:\nboom") }
            .with_remedy("Mend it.");
        let text = blocker(&crashed, Timestamp::from_second(90).unwrap());
        assert_eq!(text, "\nContainerCrashed on Pod/pg-0, for 1m 30s\n  exit 1:\n  boom\n  Remedy: Mend it.");
    }
}

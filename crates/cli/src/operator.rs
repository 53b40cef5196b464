//! Whether an operator is at work, as its lease shows.

use std::time::Duration;

use ballast_api::labels::OPERATOR_LEASE;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{apps::v1::Deployment, coordination::v1::Lease};
use kube::{Api, ResourceExt, api::ListParams};

use crate::session::{Session, call};

/// The operator renews its lease every second.
const RENEWAL: Duration = Duration::from_secs(6);
const DEPLOYMENT: &str = "ballast-operator";

#[derive(PartialEq, PartialOrd, Eq, Ord)]
struct Sighting {
    /// An operator of an earlier release clears it when it shuts down.
    renewed: Option<Timestamp>,
    namespace: String,
}

impl Session {
    /// Says so if no operator is at work. A user who may not read its lease is told nothing.
    pub async fn operator_trouble(&self) -> Option<String> {
        let leases = Api::<Lease>::all(self.client.clone());
        let named = ListParams::default().fields(&format!("metadata.name={OPERATOR_LEASE}"));
        let look = async || call(leases.list(&named)).await.ok().map(|all| latest(all.items));
        let Some(first) = look().await? else {
            return Some("The operator is down: it has never run in this Kubernetes.".into());
        };
        if first
            .renewed
            .is_some_and(|at| Timestamp::now().duration_since(at).abs() < SignedDuration::from_secs(2))
        {
            return None;
        }
        // This machine's clock may be wrong, so only a lease that stands still counts.
        for _ in 0..RENEWAL.as_secs() {
            tokio::time::sleep(Duration::from_secs(1)).await;
            look().await?.filter(|latest| *latest == first)?;
        }
        let deployments = Api::<Deployment>::namespaced(self.client.clone(), &first.namespace);
        let replicas = call(deployments.get(DEPLOYMENT)).await.ok().and_then(|it| it.spec?.replicas);
        Some(first.describe(replicas))
    }
}

fn latest(leases: Vec<Lease>) -> Option<Sighting> {
    let sighting = |lease: Lease| Sighting {
        namespace: lease.namespace().unwrap_or_default(),
        renewed: lease.spec.and_then(|spec| spec.renew_time).map(|time| time.0),
    };
    leases.into_iter().map(sighting).max()
}

impl Sighting {
    /// `replicas` are those of the operator's Deployment, if that could be read.
    fn describe(&self, replicas: Option<i32>) -> String {
        let (cause, command) = match replicas {
            Some(0) => ("it is scaled to 0 replicas", format!("scale deployment/{DEPLOYMENT} --replicas=2")),
            _ => ("no replica renews its lease", "describe pods".to_owned()),
        };
        let since = self.renewed.map(|at| format!(" It last worked at {at:.0}.")).unwrap_or_default();
        format!(
            "The operator is down: {cause}.{since} Status is out of date, and nothing fails over.\n  \
             Remedy: kubectl -n {} {command}",
            self.namespace
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_that_was_given_up_shows_that_an_operator_has_run() {
        let mut released = Lease::default();
        released.metadata.namespace = Some("ballast-system".into());
        let text = latest(vec![released]).unwrap().describe(Some(0));
        assert!(
            text.contains("scaled to 0") && text.ends_with("deployment/ballast-operator --replicas=2"),
            "{text}"
        );
    }
}

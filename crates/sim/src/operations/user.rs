//! What people, and their GitOps tools, do.

use ballast_api::operations::{self, OpsRequest};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::store::edit;
use crate::{Violation, database::Server, world::World};

impl World {
    pub fn act_as_user(&mut self) -> Result<(), Violation> {
        let (pick, member) = (self.rng.usize(..), self.rng.usize(..self.stored.spec.replicas));
        let store = self.store();
        let earlier = pick.checked_rem(store.requests.len()).map(|index| store.requests[index].clone());
        match (self.rng.u8(..16), earlier) {
            (0, Some(request)) => {
                let version = self.store().next_version();
                edit(&mut self.store().requests, &request.name_any(), |it| {
                    (it.spec.cancel, it.metadata.resource_version) = (Some(true), version)
                });
            }
            (1, Some(request)) => self.store().requests.retain(|it| it.metadata != request.metadata),
            (2, Some(request)) if !request.phase().is_final() => {
                let reversed: Vec<_> =
                    request.script().iter().flat_map(|it| &it.edits).map(|edit| edit.reversed()).collect();
                let store = self.store();
                // Taking back a finished upgrade would be a downgrade, which is refused until a person mends it.
                let reverted =
                    operations::apply(&store.cluster, &reversed).filter(|_| request.spec.upgrade.is_none());
                reverted.into_iter().for_each(|it| store.edit_cluster(it));
            }
            (3, _) => self.nodes[member].server = Server::Stopped,
            (4, _) => self.kill_container(member),
            _ => {
                let mut spec = self.any_request(member);
                spec["force"] = (self.rng.u8(..4) == 0 || spec["type"] == "RebuildInstance").into();
                spec["timeoutSeconds"] = [0, 0, 0, 5][self.rng.usize(..4)].into();
                spec["preConditionDeadlineSeconds"] = [0, 30][self.rng.usize(..2)].into();
                spec["ttlSecondsAfterSucceed"] = [0, 1][self.rng.usize(..2)].into();
                self.submit(spec);
            }
        }
        self.check()
    }

    fn any_request(&mut self, member: usize) -> Value {
        let primary = self
            .stored
            .record
            .as_ref()
            .map(|record| record.assignment.primary_or_founder().name.to_string())
            .unwrap_or_default();
        let ((key, value), count) = (self.any_parameter(), self.rng.u32(1..3));
        let (member, heads) = (self.nodes[member].name.clone(), self.rng.bool());
        let (kind, field, mut entry) = match self.rng.u8(..13) {
            0 => ("Stop", "stop", json!({})),
            1 => ("Start", "start", json!({})),
            2 => ("Restart", "restart", json!({})),
            3 | 4 => (
                "HorizontalScaling",
                "horizontalScaling",
                json!({if heads { "scaleOut" } else { "scaleIn" }: {"replicaChanges": count}}),
            ),
            5 => (
                "VerticalScaling",
                "verticalScaling",
                json!({"limits": {"memory": format!("{}Mi", 256 << self.rng.u8(..4))}}),
            ),
            6 => (
                "VolumeExpansion",
                "volumeExpansion",
                json!({"volumeClaimTemplates": [{"name": "data", "storage": format!("{}Gi", self.rng.u8(1..9))}]}),
            ),
            7 => {
                let version = ["16.9.0", "16.14.0", "17.5.0"][self.rng.usize(..3)];
                return json!({"type": "Upgrade", "upgrade": {"components": [{"componentName": "postgresql", "serviceVersion": version}]}});
            }
            8 => ("Reconfiguring", "reconfigures", json!({"parameters": [{"key": key, "value": value}]})),
            9 => (
                "Switchover",
                "switchover",
                json!({"instanceName": primary, "candidateName": heads.then_some(member)}),
            ),
            10 => (
                "Expose",
                "expose",
                json!({"switch": if heads { "Enable" } else { "Disable" }, "services": [{"name": "outside"}]}),
            ),
            11 => return json!({"type": "Backup"}),
            _ => {
                ("RebuildInstance", "rebuildFrom", json!({"inPlace": true, "instances": [{"name": member}]}))
            }
        };
        entry["componentName"] = "postgresql".into();
        json!({"type": kind, field: [entry]})
    }

    /// An edit of the version can cross with the data getting one, and outlive its request.
    pub fn set_version_back(&mut self) {
        let (now, store) = (self.wall_clock(), self.store());
        let blockers = store.cluster.status.iter().flat_map(|status| &status.summary.blockers);
        let mut old =
            blockers.filter(|it| it.since.is_some_and(|since| now.duration_since(since).as_secs() > 30));
        let Some(version) = old.find_map(|it| Some(it.evidence.split_once("set it back to ")?.1.to_owned()))
        else {
            return;
        };
        let mut mended = store.cluster.clone();
        mended
            .spec
            .component_specs
            .iter_mut()
            .flatten()
            .for_each(|it| it.service_version = Some(version.clone()));
        store.edit_cluster(mended);
    }

    pub fn request_start(&mut self) {
        self.submit(json!({"type": "Start"}));
    }

    fn submit(&mut self, mut spec: Value) {
        spec["clusterName"] = "pg".into();
        let (now, name) =
            (self.wall_clock(), format!("request-{}", self.store().next_version().unwrap_or_default()));
        self.trace(format_args!("USER {name} {spec}"));
        let request =
            self.store().admit(OpsRequest::new(&name, serde_json::from_value(spec).unwrap_or_default()), now);
        self.store().requests.push(request);
    }
}

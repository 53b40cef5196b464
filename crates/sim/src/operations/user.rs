//! What people, and their GitOps tools, do.

use ballast_api::{
    AnyCluster, Opaque,
    operations::{self, OpsRequest},
};
use ballast_model::Blocker;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::{
    Violation,
    world::{Server, World},
};

impl World {
    pub fn act_as_user(&mut self) -> Result<(), Violation> {
        let (pick, member) = (self.rng.usize(..), self.rng.usize(..self.stored.spec.replicas.max(1)));
        let store = self.store();
        let earlier =
            pick.checked_rem(store.api.requests.len()).map(|index| store.api.requests[index].clone());
        match (self.rng.u8(..16), earlier) {
            (0, Some(request)) => {
                self.store().api.edit(&request.name_any(), |it: &mut OpsRequest| it.spec.cancel = Some(true))
            }
            (1, Some(request)) => self.store().api.requests.retain(|it| it.metadata != request.metadata),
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
            .map(|record| record.assignment.primary_or_first_member().name.to_string())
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
                json!({"volumeClaimTemplates": [{"name": self.store().volume, "storage": format!("{}Gi", self.rng.u8(1..9))}]}),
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
        let is_old = |it: &Blocker| it.since.is_some_and(|since| now.duration_since(since).as_secs() > 30);
        let is_asked =
            store.summary().blockers.iter().any(|it| is_old(it) && it.evidence.contains("set it back"));
        let data = is_asked.then(|| store.observe(now).existing().remove(store.database)?.data).flatten();
        let (Some(version), mut mended) = (data.map(|it| it.to_string()), store.cluster.clone()) else {
            return;
        };
        match &mut mended {
            AnyCluster::KubeBlocks(it) => it
                .spec
                .component_specs
                .iter_mut()
                .flatten()
                .for_each(|it| it.service_version = Some(version.clone())),
            AnyCluster::Zalando(it) => {
                it.spec.postgresql.get_or_insert_default().version = Opaque::of(&version)
            }
        }
        store.edit_cluster(mended);
    }

    pub fn request_start(&mut self) {
        self.submit(json!({"type": "Start"}));
    }

    fn submit(&mut self, mut spec: Value) {
        spec["clusterName"] = "pg".into();
        let (now, name) =
            (self.wall_clock(), format!("request-{}", self.store().api.next_version().unwrap_or_default()));
        self.trace(format_args!("USER {name} {spec}"));
        self.store().api.create(OpsRequest::new(&name, crate::api_server::object(spec)), now);
    }
}

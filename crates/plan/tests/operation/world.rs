//! One request beside a cluster whose Components do only what a test says.

use std::collections::BTreeMap;

use ballast_api::{
    AnyCluster, Component, ComponentSpec, Dialect, Existing, Phase,
    kubeblocks::Cluster,
    labels,
    operations::{OpsRequest, OpsStatus},
    zalando::Postgresql,
};
use ballast_model::{Blocker, Slots};
use ballast_plan::operation::{Observed, Write, plan};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::{Value, json};

pub struct World {
    pub cluster: AnyCluster,
    pub components: BTreeMap<String, Component>,
    pub request: OpsRequest,
    /// The cluster planner's.
    pub blockers: Vec<Blocker>,
    pub now: Timestamp,
}

impl World {
    pub fn new(manifest: &str) -> Self {
        Self::of(serde_saphyr::from_str::<Cluster>(manifest).unwrap().into())
    }

    pub fn of_zalando(manifest: &str) -> Self {
        Self::of(serde_saphyr::from_str::<Postgresql>(manifest).unwrap().into())
    }

    fn of(mut cluster: AnyCluster) -> Self {
        let metadata = cluster.meta_mut();
        (metadata.uid, metadata.generation) = (Some("cluster".into()), Some(1));
        let request = OpsRequest::new("", Default::default());
        let mut world = Self {
            cluster,
            components: BTreeMap::new(),
            request,
            blockers: Vec::new(),
            now: Timestamp::UNIX_EPOCH,
        };
        world.converge();
        world
    }

    pub fn kubeblocks(&self) -> &Cluster {
        let AnyCluster::KubeBlocks(cluster) = &self.cluster else { panic!("it is a postgresql") };
        cluster
    }

    fn existing(&self) -> BTreeMap<String, Existing> {
        self.components.iter().map(|(name, it)| (name.clone(), Existing::of(&it.spec))).collect()
    }

    /// Every Component gets its spec and is at rest with it. Slots stay where they are.
    pub fn converge(&mut self) {
        let lowered = self.cluster.lower(&ballast_api::catalogue(), &self.existing());
        for (name, spec) in lowered.blueprint.unwrap().components {
            let slots = self.components.get(&name).and_then(|it| it.status.as_ref()?.slots.clone());
            let mut component = at_rest(&name, spec);
            component.status.as_mut().unwrap().slots = slots;
            let generation = self.cluster.meta().generation.unwrap().to_string();
            component.annotations_mut().insert(labels::CLUSTER_GENERATION.into(), generation);
            self.components.insert(name, component);
        }
    }

    pub fn shard(&mut self, ordinal: u32) -> &mut Component {
        self.components.values_mut().find(|it| it.spec.shard.as_ref().unwrap().ordinal == ordinal).unwrap()
    }

    pub fn own(&mut self, counts: &[usize]) {
        let mut free = Slots::all();
        for (ordinal, count) in (0..).zip(counts) {
            let share = free.lowest(*count);
            free = free.without(&share);
            self.shard(ordinal).status.as_mut().unwrap().slots = Some(share);
        }
    }

    pub fn ask(&mut self, mut spec: Value) -> OpsStatus {
        spec["clusterName"] = self.cluster.name().into();
        let owner = json!({"apiVersion": "v1", "kind": "Cluster", "name": "it", "uid": "cluster"});
        let request =
            json!({"metadata": {"name": "it", "uid": "request", "ownerReferences": [owner]}, "spec": spec});
        self.request = serde_json::from_value(request).unwrap();
        self.run()
    }

    /// Until the request has nothing more to write.
    pub fn run(&mut self) -> OpsStatus {
        let (catalogue, now) = (&ballast_api::catalogue(), self.now);
        let (components, blockers) = (Vec::from_iter(self.components.values()), self.blockers.clone());
        match &mut self.cluster {
            AnyCluster::KubeBlocks(it) => it.status = Some(it.next_status(&components, blockers, now).0),
            AnyCluster::Zalando(it) => it.status = Some(it.next_status(&components, blockers, now).0),
        }
        for _ in 0..20 {
            let observed = Observed {
                index: None,
                request: &self.request,
                siblings: Vec::new(),
                cluster: Some(&self.cluster),
                components: self.components.values().collect(),
                existing: self.existing(),
                catalogue,
                now,
            };
            match plan(&observed).write {
                Some(Write::Status(status)) => self.request.status = Some(*status),
                Some(Write::Cluster(edited)) => {
                    self.cluster = *edited;
                    *self.cluster.meta_mut().generation.get_or_insert(0) += 1;
                }
                _ => return self.request.status.clone().unwrap(),
            }
        }
        panic!("it never stops writing: {:?}", self.request.status)
    }
}

fn at_rest(name: &str, spec: ComponentSpec) -> Component {
    let has_roles = spec.has_roles(&ballast_api::catalogue());
    let member = |(index, name)| {
        json!({
            "name": name, "role": has_roles.then_some(if index == 0 { "primary" } else { "secondary" }),
            "ready": !spec.stopped, "upToDate": true, "storage": spec.data_claim.size,
            "podUid": (!spec.stopped).then(|| format!("pod of {name}")), "claimUid": format!("claim of {name}"),
        })
    };
    let members: Vec<Value> = spec.members(name).iter().enumerate().map(member).collect();
    let services: Vec<Value> =
        spec.services.iter().map(|it| json!({"name": it.name, "ready": true})).collect();
    let status = json!({
        "phase": if spec.stopped { Phase::Stopped } else { Phase::Running },
        "primary": members.first().filter(|_| has_roles).map(|it| &it["name"]), "members": members, "services": services,
    });
    Component { status: serde_json::from_value(status).unwrap(), ..Component::new(name, spec) }
}

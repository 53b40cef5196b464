//! What a schedule's cluster has switched on. Features that work alone can still collide, so each seed draws its own set.

use ballast_api::{AnyCluster, dataprotection::RESTORE_ANNOTATION, kubeblocks::Cluster, zalando::Postgresql};
use ballast_model::Durability;
use fastrand::Rng;
use serde_json::{Value, json};

use super::backups::{REPOSITORY, SOURCE};
use crate::api_server::object;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Archive,
    Schedule,
    Tls,
    Users,
    Pooler,
    Metrics,
    /// Its first data comes from a backup.
    Restored,
    /// It is written as a `postgresql`.
    Zalando,
}
impl Feature {
    pub fn draw(rng: &mut Rng) -> Vec<Self> {
        let all = [
            Self::Archive,
            Self::Schedule,
            Self::Tls,
            Self::Users,
            Self::Pooler,
            Self::Metrics,
            Self::Restored,
            Self::Zalando,
        ];
        all.into_iter().filter(|_| rng.bool()).collect()
    }
}

pub fn manifest(replicas: usize, durability: Durability, features: &[Feature]) -> AnyCluster {
    let restore = json!({"postgresql": {"name": SOURCE}}).to_string();
    let annotations = features.contains(&Feature::Restored).then(|| json!({RESTORE_ANNOTATION: restore}));
    let metadata =
        json!({"namespace": "shop", "name": "pg", "uid": "pg", "generation": 1, "annotations": annotations});
    match features.contains(&Feature::Zalando) {
        true => object::<Postgresql>(
            json!({"metadata": metadata, "spec": zalando(replicas, durability, features)}),
        )
        .into(),
        false => object::<Cluster>(
            json!({"metadata": metadata, "spec": kubeblocks(replicas, durability, features)}),
        )
        .into(),
    }
}

fn zalando(replicas: usize, durability: Durability, features: &[Feature]) -> Value {
    let has = |feature| features.contains(&feature);
    let patroni = match durability {
        Durability::Preferred => json!({}),
        Durability::Required => json!({"synchronous_mode": true, "synchronous_mode_strict": true}),
        Durability::Async => json!({"synchronous_mode": false}),
    };
    json!({
        "teamId": "shop", "numberOfInstances": replicas, "volume": {"size": "1Gi"}, "postgresql": {"version": "16.4.0"},
        "patroni": patroni, "enableLogicalBackup": has(Feature::Archive), "enableConnectionPooler": has(Feature::Pooler),
        "users": has(Feature::Users).then(|| json!({"app": null})),
        "databases": has(Feature::Users).then(|| json!({"shop": "app"})),
    })
}

fn kubeblocks(replicas: usize, durability: Durability, features: &[Feature]) -> Value {
    let claim = json!({"name": "data", "spec": {"resources": {"requests": {"storage": "1Gi"}}}});
    let mut component = json!({
        "name": "postgresql", "serviceVersion": "16.4.0", "replicas": replicas, "durability": durability,
        "resources": {"limits": {"memory": "512Mi"}}, "volumeClaimTemplates": [claim], "tls": false,
    });
    let mut backup = json!({"repoName": REPOSITORY});
    for feature in features {
        match feature {
            Feature::Archive => backup["pitrEnabled"] = true.into(),
            Feature::Schedule => backup["enabled"] = true.into(),
            Feature::Tls => component["tls"] = true.into(),
            Feature::Users => {
                (component["users"], component["databases"]) = (json!({"app": []}), json!({"shop": "app"}))
            }
            Feature::Pooler => component["pooler"] = json!({"numberOfInstances": 2}),
            Feature::Metrics => component["disableExporter"] = false.into(),
            Feature::Restored | Feature::Zalando => {}
        }
    }
    json!({"terminationPolicy": "Delete", "clusterDef": "postgresql", "componentSpecs": [component], "backup": backup})
}

//! What a schedule's cluster has switched on. Features that work alone can still collide, so each seed draws its own set.

use ballast_api::{dataprotection::RESTORE_ANNOTATION, kubeblocks::Cluster};
use ballast_model::Durability;
use fastrand::Rng;
use serde_json::json;

use super::backups::{REPOSITORY, SOURCE};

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
        ];
        all.into_iter().filter(|_| rng.bool()).collect()
    }
}

pub fn manifest(replicas: usize, durability: Durability, features: &[Feature]) -> Cluster {
    let claim = json!({"name": "data", "spec": {"resources": {"requests": {"storage": "1Gi"}}}});
    let mut component = json!({
        "name": "postgresql", "serviceVersion": "16.4.0", "replicas": replicas, "durability": durability,
        "resources": {"limits": {"memory": "512Mi"}}, "volumeClaimTemplates": [claim], "tls": false,
    });
    let (mut backup, mut annotations) = (json!({"repoName": REPOSITORY}), json!({}));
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
            Feature::Restored => {
                annotations[RESTORE_ANNOTATION] = json!({"postgresql": {"name": SOURCE}}).to_string().into()
            }
        }
    }
    super::store::object(json!({
        "metadata": {"namespace": "shop", "name": "pg", "uid": "pg", "generation": 1, "annotations": annotations},
        "spec": {
            "terminationPolicy": "Delete", "clusterDef": "postgresql", "componentSpecs": [component], "backup": backup,
        },
    }))
}

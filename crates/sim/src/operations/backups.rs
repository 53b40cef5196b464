//! The passes over Backups, with agents whose uploads end or fail at random, and a repository that takes anything.

use std::{collections::BTreeMap, sync::Arc};

use ballast_api::dataprotection::{Backup, BackupRepo};
use ballast_model::{
    Epoch, Position,
    backup::{Activity, CompletedBackup, Extent, JobReport, JobState, Object, Transfer},
};
use ballast_plan::backup::{self, Answer, BackupIndex};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::{AnySecrets, Store};
use crate::{api_server::object, world::World};

pub const REPOSITORY: &str = "bucket";
/// The backup that a restored cluster starts from.
pub const SOURCE: &str = "source";

pub fn repository() -> BackupRepo {
    object(
        json!({"metadata": {"name": REPOSITORY, "annotations": {"dataprotection.kubeblocks.io/is-default-repo": "true"}}, "spec": {"storageProviderRef": "pvc"}, "status": {"phase": "Ready"}}),
    )
}

pub fn source(definition: &str) -> Backup {
    let (then, location) = (Timestamp::UNIX_EPOCH, json!({"repo": REPOSITORY, "folder": "earlier"}));
    let claim = json!({"name": "data", "labels": {}, "annotations": {}, "accessModes": [], "size": "1Gi"});
    let record = json!({
        "format": 1, "id": SOURCE, "cluster": "earlier", "clusterUid": "earlier", "entry": "postgresql",
        "definition": definition, "version": "16.4.0", "method": "pg_basebackup",
        "scratch": {"resources": {}, "scheduling": {}, "claim": claim},
        "started": then, "completed": then, "failures": [], "isTidy": true, "isImported": false,
        "pieces": [{"component": "earlier-postgresql", "vault": location, "taken": taken(then)}],
    });
    object(json!({
        "metadata": {"namespace": "shop", "name": SOURCE, "uid": SOURCE},
        "spec": {"backupPolicyName": "earlier-postgresql-backup-policy", "backupMethod": "pg-basebackup"},
        "status": {"phase": "Completed", "record": record},
    }))
}

fn taken(finished: Timestamp) -> CompletedBackup {
    let at = Position { epoch: Epoch(1), offset: 1 };
    CompletedBackup {
        manifest: Object { key: "manifest.json".into(), sha256: String::new() },
        extent: Extent { from: at, to: at, words: String::new() },
        finished,
        raw_bytes: 1,
        stored_bytes: 1,
    }
}

impl Store {
    pub fn index(&self) -> BackupIndex<'_> {
        fn each<K>(all: &[Arc<K>]) -> Vec<&K> {
            all.iter().map(AsRef::as_ref).collect()
        }
        BackupIndex {
            repos: vec![&self.repository],
            policies: each(&self.api.policies),
            schedules: each(&self.api.schedules),
            backups: each(&self.api.backups),
            is_partial: false,
        }
    }
}

impl World {
    pub(super) fn backup_pass(&mut self) {
        let (now, pick, activities) = (self.wall_clock(), self.rng.usize(..), self.activities());
        let (listening_for, store) = (self.now, self.store());
        let Some(backup) =
            pick.checked_rem(store.api.backups.len()).map(|index| store.api.backups[index].clone())
        else {
            return;
        };
        let observed = backup::Observed {
            backup: &backup,
            index: store.index(),
            components: store.api.components.iter().map(AsRef::as_ref).collect(),
            activities,
            listening_for,
            manifest: Some("{}".into()),
            secrets: store.api.secrets.clone(),
            verifiers: Vec::new(),
            answer: backup.record().and_then(|it| it.log.clone()).map(|it| Ok(Answer::Log(it))),
            is_namespace_going: false,
            namespace_uid: Some("namespace".into()),
            catalogue: &store.catalogue,
            platform: &store.platform,
            now,
        };
        let plan = backup::plan(&observed, &mut AnySecrets);
        plan.actions.into_iter().for_each(|action| _ = store.api.execute(action, now));
        store.api.edit(&backup.name_any(), |it: &mut Backup| it.status = Some(plan.status));
    }

    /// What each running agent says of the jobs in its orders.
    fn activities(&mut self) -> BTreeMap<(String, String), Activity> {
        let state = match self.rng.u8(..4) {
            0 => JobState::Done(taken(self.wall_clock()).into()),
            _ if self.mishap(10) => JobState::Failed("it went wrong".into()),
            _ => JobState::Running(Transfer::default()),
        };
        let Some(store) = &self.kubernetes else { return BTreeMap::new() };
        let jobs = || store.orders.get(store.database).into_iter().flat_map(|it| &it.backup_tasks.jobs);
        let activity = |node: &crate::world::Node| {
            let pod = store.api.pods.iter().find(|pod| pod.name_any() == node.name.as_str())?.uid()?;
            let report = JobReport { run_id: pod.clone(), state: state.clone() };
            let own = jobs()
                .filter(|(_, job)| job.member == node.name)
                .map(|(name, _)| (name.clone(), report.clone()));
            Some(((store.database.to_owned(), pod), Activity { jobs: own.collect(), ..Activity::default() }))
        };
        self.nodes.iter().filter(|node| node.agent.is_some()).filter_map(activity).collect()
    }
}

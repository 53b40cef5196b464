//! Finds the first thing that keeps each member from working, in its source's own words.

use std::net::IpAddr;

use ballast_model::{Blocker, Code};
use ballast_protocol::{GroupPhase, planner};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::{
    Group, Work,
    claim_sizes::{awaited_size, capacity},
    credentials::credentials,
    instance::{Instance, is_bound},
    offline_expansion, patience, placement, pod_diagnosis, rebuild, workload,
};
use crate::{Kind, Target};

const SAVE_THE_VOLUME: &str = "Do not delete the pod: the volume would go with it, and may be the only copy. \
    Set the PersistentVolume's reclaim policy to Retain, or move the primary to a member whose claim is intact.";

/// Evidence that no watch brings, and that would explain a blocker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EvidenceRequest {
    /// The latest Event about the object with this UID.
    Note(String),
    /// Why the agent in the pod with this UID has not connected.
    Agent {
        uid: String,
        address: IpAddr,
    },
    LastLines {
        uid: String,
        pod: String,
        container: String,
    },
}

pub fn explain(group: &Group, work: &mut Work) {
    let is_harmless =
        |it: &Blocker| it.code == Code::ForeignObject && super::services::may_exist(group, &it.object);
    work.blockers.extend(group.observed.refusals.iter().filter(|it| !is_harmless(it)).cloned());
    for instance in group.instances {
        let in_use = !group.is_winding_down() && workload::is_needed(group, instance);
        let matters = in_use || group.would_lose_data(instance) && !group.is_deleting();
        let claims: Vec<Blocker> = instance
            .claims()
            .filter(|_| matters)
            .filter_map(|claim| claim_blocker(group, instance, claim))
            .collect();
        let pod = instance.pod.and_then(|pod| pod_diagnosis::blocker(group, instance, pod, in_use));
        let pod = pod.map(|blocker| patience::excuse_reconnection(group, instance, blocker));
        let only_awaits_claim = |pod: &Blocker| {
            pod.code == Code::Unschedulable && pod.evidence.to_lowercase().contains("persistentvolumeclaim")
        };
        work.blockers.extend(pod.filter(|pod| claims.is_empty() || !only_awaits_claim(pod)));
        work.blockers.extend(claims);
        work.blockers.extend(disk_blocker(group, instance).filter(|_| in_use));
        let reported =
            group.view.live(&instance.name).filter(|_| in_use).into_iter().flat_map(|it| &it.blockers);
        let reported = reported.filter(|(code, _)| !is_waived(group, **code));
        work.blockers
            .extend(reported.map(|(code, evidence)| Blocker::on_pod(*code, &instance.name, evidence)));
        let archive_failure =
            group.view.live(&instance.name).and_then(|it| it.backups.archive_failure.as_ref());
        let of_primary = archive_failure.filter(|_| group.serving_primary() == Some(&instance.name));
        work.blockers
            .extend(of_primary.map(|why| Blocker::on_pod(Code::ArchiveFailing, &instance.name, why)));
    }
    if let Some(record) = group.record.as_ref().filter(|_| !group.is_winding_down()) {
        work.blockers.extend(placement::shared_nodes(group));
        work.blockers.extend(planner::settings_blockers(record, &group.health, &group.view));
        work.blockers.extend(planner::lost_slots(&record.assignment, &group.view));
        work.blockers.extend(
            provisions_blocker(group)
                .filter(|_| record.assignment.phase() == GroupPhase::Serving && !group.is_importing()),
        );
    }
}

/// Whoever moved the data in has accepted this.
fn is_waived(group: &Group, code: Code) -> bool {
    let concern = match code {
        Code::ExtensionMissing => ballast_model::Concern::Extensions,
        Code::CollationChanged => ballast_model::Concern::Collation,
        _ => return false,
    };
    group.observed.component.spec.bootstrap.move_in.as_ref().is_some_and(|it| it.despite.contains(&concern))
}

fn provisions_blocker(group: &Group) -> Option<Blocker> {
    let primary = group.serving_primary().filter(|_| !group.observed.component.spec.provisions.is_empty())?;
    let digest = credentials(group.observed)?.digest;
    let awaits_extensions = !group.observed.component.spec.pod.extensions.is_empty()
        && group.wanted().any(|it| it.name == *primary && it.outdated);
    match group.view.live(primary)?.provisioning.as_ref().filter(|it| it.digest == digest) {
        Some(done) if done.errors.is_empty() => None,
        Some(_) if awaits_extensions => {
            Some(Blocker::on_pod(Code::Provisioning, primary, "its next pod brings the extensions"))
        }
        Some(done) => Some(Blocker::on_pod(Code::ProvisioningFailed, primary, done.errors.join("\n"))),
        None => Some(Blocker::on_pod(Code::Provisioning, primary, "it is setting up users and databases")),
    }
}

pub fn evidence_requests(group: &Group) -> Vec<EvidenceRequest> {
    let of_instance = |instance: &Instance| {
        let claims = instance.claims().filter(|claim| !is_bound(claim) || shortfall(claim).is_some());
        let pod = instance.staying_pod().filter(|_| instance.node.is_some());
        let starting = pod.filter(|_| !instance.is_running(&group.render.definition.container));
        let mute = pod.filter(|_| pod_diagnosis::is_mute(group, instance));
        let notes = claims.filter_map(ResourceExt::uid).chain(starting.and_then(ResourceExt::uid));
        let notes: Vec<EvidenceRequest> = notes.map(EvidenceRequest::Note).collect();
        let agent = mute.and_then(|pod| {
            Some(EvidenceRequest::Agent {
                uid: pod.uid()?,
                address: pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?,
            })
        });
        let lines = pod.and_then(|pod| {
            let container = pod_diagnosis::wordless_crash(group, pod)?.to_owned();
            Some(EvidenceRequest::LastLines { uid: pod.uid()?, pod: pod.name_any(), container })
        });
        notes.into_iter().chain(agent).chain(lines)
    };
    group.instances.iter().flat_map(of_instance).collect()
}

fn disk_blocker(group: &Group, instance: &Instance) -> Option<Blocker> {
    let report = group.view.live(&instance.name)?;
    let (disk, folders) = (report.disk?, &report.largest_folders);
    let (code, outcome) = match disk.is_full {
        true if !group.render.definition.can_refuse_writes => {
            (Code::DiskFull, "; the server stops when no room is left")
        }
        true => (Code::DiskFull, "; it takes no more writes from clients"),
        false => (Code::DiskFilling, ""),
    };
    Some(Blocker::on_pod(code, &instance.name, format!("{disk}{folders}{outcome}")))
}

/// Says so if a bound claim has less than it asks for.
fn shortfall(claim: &PersistentVolumeClaim) -> Option<String> {
    Some(format!("it has {} of {}", capacity(claim)?, awaited_size(claim)?))
}

fn claim_blocker(group: &Group, instance: &Instance, claim: &PersistentVolumeClaim) -> Option<Blocker> {
    let object = Target::new(Kind::PersistentVolumeClaim, &claim.metadata).to_string();
    if claim.metadata.deletion_timestamp.is_some() {
        let blocker = Blocker::new(Code::ClaimDeleted, object, "it is being deleted");
        return if group.would_lose_data(instance) {
            Some(blocker.with_remedy(SAVE_THE_VOLUME))
        } else {
            (!rebuild::is_under_way(group, instance) && !group.is_winding_up_upgrade()).then_some(blocker)
        };
    }
    let note = group.note(claim);
    if is_bound(claim) {
        let gets_its_turn =
            instance.staying_pod().is_none() || group.view.settings.outdated.contains(&instance.name);
        let is_being_unmounted =
            gets_its_turn && offline_expansion::keeps_unmounted(claim, true, group.view.now);
        // Kubernetes warns of this whenever it leaves the work to a storage driver.
        let has_failed = note.is_some_and(|note| note.warning && note.reason != "ExternalExpanding")
            && !is_being_unmounted;
        let code = if has_failed { Code::ClaimNotGrowing } else { Code::ClaimGrowing };
        return Some(Blocker::new(
            code,
            object,
            format!("{}. {}", shortfall(claim)?, note.map_or("", |note| &note.message)),
        ));
    }
    let code = match note {
        Some(note) if note.awaits_scheduler() => Code::ClaimPending,
        Some(note)
            if note.message.starts_with("storageclass")
                || note.message.contains("no storage class is set") =>
        {
            Code::StorageClassMissing
        }
        _ if note.is_some_and(|note| note.warning) || group.is_overdue(claim) => Code::ClaimUnbound,
        _ => Code::ClaimPending,
    };
    Some(Blocker::new(
        code,
        object,
        note.map_or("no volume is bound to it, and no provisioner has said why", |note| &note.message),
    ))
}

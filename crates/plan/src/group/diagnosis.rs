//! Finds the first thing that keeps each member from working, in its source's own words.

use std::{net::IpAddr, time::Duration};

use ballast_api::Quantity;
use ballast_model::{Blocker, Code, Office};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::{
    Group, Note, Work, orders, patience, placement, pod_diagnosis, rebuild,
    seat::{Seat, is_bound},
    workload,
};
use crate::{Kind, Target, protocol};

/// After this long, a wait that is normal at first is reported as a fault. It still goes on.
const PATIENCE: Duration = Duration::from_secs(30);

const SAVE_THE_VOLUME: &str = "Do not delete the pod: the volume would go with it, and may be the only copy. \
    Set the PersistentVolume's reclaim policy to Retain, or move the primary to a member whose claim is intact.";

/// Evidence that no watch brings, and that would explain a blocker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Inquiry {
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
    work.blockers.extend(group.observed.refusals.iter().cloned());
    for seat in &group.seats {
        let in_use = !group.is_winding_down() && workload::is_needed(group, seat);
        let matters = in_use || group.would_lose_data(seat) && !group.is_deleting();
        let claims: Vec<Blocker> =
            seat.claims().filter(|_| matters).filter_map(|claim| claim_blocker(group, seat, claim)).collect();
        let pod = seat.pod.and_then(|pod| pod_diagnosis::blocker(group, seat, pod, in_use));
        let pod = pod.map(|blocker| patience::excuse_reconnection(group, seat, blocker));
        let only_awaits_claim = |pod: &Blocker| {
            pod.code == Code::Unschedulable && pod.evidence.to_lowercase().contains("persistentvolumeclaim")
        };
        work.blockers.extend(pod.filter(|pod| claims.is_empty() || !only_awaits_claim(pod)));
        work.blockers.extend(claims);
        work.blockers.extend(disk_blocker(group, seat).filter(|_| in_use));
        let reported = group.view.live(&seat.name).filter(|_| in_use).into_iter().flat_map(|it| &it.blockers);
        work.blockers.extend(reported.map(|(code, evidence)| Blocker::on_pod(*code, &seat.name, evidence)));
        let archive_failure = group.view.live(&seat.name).and_then(|it| it.backups.archive_failure.as_ref());
        let of_primary = archive_failure.filter(|_| group.serving_primary() == Some(&seat.name));
        work.blockers.extend(of_primary.map(|why| Blocker::on_pod(Code::ArchiveFailing, &seat.name, why)));
    }
    if let Some(record) = group.record.as_ref().filter(|_| !group.is_winding_down()) {
        work.blockers.extend(placement::shared_nodes(group));
        work.blockers.extend(protocol::settings_blockers(record, &group.view));
        work.blockers.extend(protocol::logical_slots::lost(&record.assignment, &group.view));
        work.blockers.extend(provisions_blocker(group).filter(|_| record.assignment.office == Office::Held));
    }
}

fn provisions_blocker(group: &Group) -> Option<Blocker> {
    let primary = group.serving_primary().filter(|_| !group.observed.component.spec.provisions.is_empty())?;
    let edition = orders::credentials(group)?.edition;
    match group.view.live(primary)?.provisioning.as_ref().filter(|it| it.edition == edition) {
        Some(done) if done.errors.is_empty() => None,
        Some(done) => Some(Blocker::on_pod(Code::ProvisioningFailed, primary, done.errors.join("\n"))),
        None => Some(Blocker::on_pod(Code::Provisioning, primary, "it is setting up users and databases")),
    }
}

pub fn inquiries(group: &Group) -> Vec<Inquiry> {
    let of_seat = |seat: &Seat| {
        let claims = seat.claims().filter(|claim| !is_bound(claim) || shortfall(claim).is_some());
        let pod = seat.staying_pod().filter(|_| seat.node.is_some());
        let starting = pod.filter(|_| !seat.is_running(&group.render.definition.container));
        let mute = pod.filter(|_| pod_diagnosis::is_mute(group, seat));
        let notes = claims.filter_map(ResourceExt::uid).chain(starting.and_then(ResourceExt::uid));
        let notes: Vec<Inquiry> = notes.map(Inquiry::Note).collect();
        let agent = mute.and_then(|pod| {
            Some(Inquiry::Agent {
                uid: pod.uid()?,
                address: pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?,
            })
        });
        let lines = pod.and_then(|pod| {
            let container = pod_diagnosis::wordless_crash(group, pod)?.to_owned();
            Some(Inquiry::LastLines { uid: pod.uid()?, pod: pod.name_any(), container })
        });
        notes.into_iter().chain(agent).chain(lines)
    };
    group.seats.iter().flat_map(of_seat).collect()
}

pub fn note<'a>(group: &'a Group, object: &impl ResourceExt) -> Option<&'a Note> {
    group.observed.notes.get(&object.uid()?)
}

pub fn is_overdue(group: &Group, object: &impl ResourceExt) -> bool {
    object.creation_timestamp().is_some_and(|created| group.view.since(created.0) > PATIENCE)
}

fn disk_blocker(group: &Group, seat: &Seat) -> Option<Blocker> {
    let disk = group.view.live(&seat.name)?.disk?;
    Some(match disk.is_full {
        true if !group.render.definition.can_refuse_writes => Blocker::on_pod(
            Code::DiskFull,
            &seat.name,
            format!("{disk}; the server stops when no room is left"),
        ),
        true => Blocker::on_pod(
            Code::DiskFull,
            &seat.name,
            format!("{disk}; it takes no more writes from clients"),
        ),
        false => Blocker::on_pod(Code::DiskFilling, &seat.name, disk.to_string()),
    })
}

pub fn asked_size(claim: &PersistentVolumeClaim) -> Option<Quantity> {
    Some(claim.spec.as_ref()?.resources.as_ref()?.requests.as_ref()?.get("storage")?.into())
}

pub fn capacity(claim: &PersistentVolumeClaim) -> Option<Quantity> {
    Some(claim.status.as_ref()?.capacity.as_ref()?.get("storage")?.into())
}

/// Says so if a bound claim has less than it asks for.
fn shortfall(claim: &PersistentVolumeClaim) -> Option<String> {
    let (asked, has) = (asked_size(claim)?, capacity(claim)?);
    (has.bytes() < asked.bytes()).then(|| format!("it has {has} of {asked}"))
}

fn claim_blocker(group: &Group, seat: &Seat, claim: &PersistentVolumeClaim) -> Option<Blocker> {
    let object = Target::new(Kind::PersistentVolumeClaim, &claim.metadata).to_string();
    if claim.metadata.deletion_timestamp.is_some() {
        let blocker = Blocker::new(Code::ClaimDeleted, object, "it is being deleted");
        return if group.would_lose_data(seat) {
            Some(blocker.with_remedy(SAVE_THE_VOLUME))
        } else {
            (!rebuild::is_under_way(group, seat)).then_some(blocker)
        };
    }
    let note = note(group, claim);
    if is_bound(claim) {
        // Kubernetes warns of this whenever it leaves the work to a storage driver.
        let has_failed = note.is_some_and(|note| note.warning && note.reason != "ExternalExpanding");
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
        _ if note.is_some_and(|note| note.warning) || is_overdue(group, claim) => Code::ClaimUnbound,
        _ => Code::ClaimPending,
    };
    Some(Blocker::new(
        code,
        object,
        note.map_or("no volume is bound to it, and no provisioner has said why", |note| &note.message),
    ))
}

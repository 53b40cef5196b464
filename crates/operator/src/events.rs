//! Kubernetes Events: reading others' as evidence, and publishing changes of status.

use ballast_api::{
    Summary,
    dataprotection::BackupStatus,
    operations::{OpsPhase, OpsStatus},
};
use ballast_model::Severity;
use ballast_plan::group::Note;
use ballast_protocol::PrimaryChange;
use k8s_openapi::api::core::v1::{self, ObjectReference};
use kube::{
    Api, Client,
    api::ListParams,
    runtime::events::{Event, EventType, Recorder, Reporter},
};

use crate::api::call;

/// The API server refuses a longer note.
const MAX_NOTE_BYTES: usize = 1024;

pub struct Events {
    client: Client,
    reporter: Reporter,
}

impl Events {
    pub fn new(client: Client, instance: &str) -> Self {
        Self { client, reporter: Reporter { controller: "ballast".into(), instance: Some(instance.into()) } }
    }

    pub fn announce_changes(&self, object: ObjectReference, before: Option<&Summary>, after: &Summary) {
        if before.is_none_or(|before| before.phase != after.phase) {
            let phase = format!("{:?}", after.phase);
            self.publish(object.clone(), EventType::Normal, &phase, format!("The cluster is {phase}."));
        }
        let known = before.map(|before| before.blockers.as_slice()).unwrap_or_default();
        let new = after.blockers.iter().filter(|blocker| !known.iter().any(|it| it.is_same_cause(blocker)));
        for blocker in new.filter(|blocker| blocker.severity() != Severity::Progress) {
            self.publish(
                object.clone(),
                EventType::Warning,
                &blocker.code.to_string(),
                format!("{blocker}. {}", blocker.remedy),
            );
        }
    }

    pub fn announce_primary_change(&self, object: ObjectReference, change: &PrimaryChange) {
        let PrimaryChange { from, to, epoch, cause, .. } = change;
        let (kind, reason) = if cause.is_failure() {
            (EventType::Warning, "Failover")
        } else {
            (EventType::Normal, "Switchover")
        };
        let change = if from == to { format!("{to} stays") } else { format!("{to} replaces {from} as") };
        self.publish(object, kind, reason, format!("{change} primary, in epoch {epoch}: {cause:?}."));
    }

    pub fn announce_request(&self, object: ObjectReference, status: &OpsStatus) {
        let has_failed = matches!(status.phase, OpsPhase::Failed | OpsPhase::Aborted);
        let phase = format!("{:?}", status.phase);
        let note = status
            .message
            .clone()
            .filter(|_| status.phase.is_final())
            .unwrap_or(format!("The request is {phase}."));
        self.publish(object, if has_failed { EventType::Warning } else { EventType::Normal }, &phase, note);
    }

    pub fn announce_backup(&self, object: ObjectReference, status: &BackupStatus) {
        let phase = format!("{:?}", status.outline.phase);
        match status.failure_reason.clone() {
            Some(why) => self.publish(object, EventType::Warning, &phase, why),
            None => self.publish(object, EventType::Normal, &phase, format!("The backup is {phase}.")),
        }
    }

    /// Status says the same, so an Event that is lost is only logged.
    fn publish(&self, object: ObjectReference, type_: EventType, reason: &str, mut note: String) {
        note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
        let event = Event {
            type_,
            reason: reason.into(),
            note: Some(note),
            action: "Reconcile".into(),
            secondary: None,
        };
        // A Recorder that is kept counts later Events of one reason as repeats of the first, and drops their notes.
        let recorder = Recorder::new(self.client.clone(), self.reporter.clone());
        tokio::spawn(async move {
            call(recorder.publish(&event, &object))
                .await
                .inspect_err(|error| tracing::debug!(%error, "an Event was not published"))
        });
    }
}

pub async fn latest_note(client: &Client, namespace: &str, uid: &str) -> Option<Note> {
    // Version 0 is answered from the API server's cache, where it has one.
    let about = ListParams::default().fields(&format!("involvedObject.uid={uid}")).match_any();
    let events = call(Api::<v1::Event>::namespaced(client.clone(), namespace).list(&about)).await;
    let events = events.inspect_err(|error| tracing::warn!(%error, "could not read Events")).ok()?;
    // The kubelet repeats this after a failure, and it would hide the cause.
    let telling = events.into_iter().filter(|event| event.reason.as_deref() != Some("SandboxChanged"));
    telling.max_by_key(recency).map(|event| Note {
        warning: event.type_.as_deref() == Some("Warning"),
        reason: event.reason.unwrap_or_default(),
        message: event.message.unwrap_or_default(),
    })
}

/// Times are in whole seconds, and within one a warning says the most.
fn recency(event: &v1::Event) -> impl Ord + use<> {
    let time =
        event.last_timestamp.as_ref().or(event.metadata.creation_timestamp.as_ref()).map(|time| time.0);
    (time, event.type_.as_deref() == Some("Warning"), event.metadata.name.clone())
}

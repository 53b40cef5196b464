//! A group's record: its founding, its members and its settings. Who is primary is left to
//! [`crate::appointed`] or [`crate::elected`]. None of the three knows Kubernetes or an engine.

mod founding;
pub(crate) mod logical_slots;
mod members;
mod rebuild;
pub(crate) mod settings;
mod standing;
pub(crate) mod succession;
mod view;

use std::time::Duration;

pub use crate::elected::errands::Calls;
use ballast_model::{Blocker, Decider, MemberName, Office, Record, addon::Hook};
pub(crate) use founding::heir;
pub(crate) use members::describe;
pub use members::member_blocker;
pub use settings::{has_settings, settings_blockers};
pub use standing::Standing;
pub use view::{Family, Heard, Link, View, Wish};

use crate::{appointed, elected};

/// An answer to a probe starts no pass, and nor does its absence, so the planner looks again.
pub(crate) const WHILE_PROBING: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub struct Decision {
    /// The record as it should now be. Nothing may act on it until it is stored.
    pub record: Option<Record>,
    pub blockers: Vec<Blocker>,
    /// The agents to ask for a sign of life.
    pub probe: Vec<MemberName>,
    /// Decide again after this long, even if nothing is heard.
    pub recheck: Option<Duration>,
}

impl Decision {
    pub(crate) fn ask_to_vouch(&mut self, view: &View) {
        self.probe.extend(
            view.heard.keys().filter(|name| view.live(name).is_some() && !view.is_vouched(name)).cloned(),
        );
        if !self.probe.is_empty() {
            self.recheck_within(WHILE_PROBING);
        }
    }
    pub(crate) fn recheck_within(&mut self, delay: Duration) {
        self.recheck = Some(self.recheck.map_or(delay, |sooner| sooner.min(delay)));
    }
}

pub fn decide(stored: Option<&Record>, view: &View) -> Decision {
    let mut decision = Decision::default();
    let outcome = match stored {
        // A founding has served nobody, so it gives way to data that turns up after all.
        Some(founding) if !founding.assignment.is_bootstrapped() && rebuild::finds_data(view) => {
            rebuild::attempt(None, view, &mut decision)
        }
        Some(founding) if founding::is_outranked(&founding.assignment, view) => {
            founding::attempt(view, &mut decision)
        }
        Some(stored) if !rebuild::is_needed(stored, view) => Ok(advance(stored, view, &mut decision)),
        Some(stored) => rebuild::attempt(Some(stored), view, &mut decision),
        None if rebuild::finds_data(view) => rebuild::attempt(None, view, &mut decision),
        None => founding::attempt(view, &mut decision),
    };
    let record = outcome.map_err(|blocker| decision.blockers.push(blocker)).ok().or_else(|| stored.cloned());
    Decision { record, ..decision }
}

/// For a group that is being deleted: nothing changes but for these actions.
pub fn take_leave(stored: &Record, hooks: &[Hook], view: &View) -> Decision {
    let (mut record, mut decision) = (stored.clone(), Decision::default());
    elected::errands::advance(&mut record.assignment, view, Some(hooks), &mut decision);
    if record.assignment != stored.assignment {
        record.assignment.stamp.revision += 1;
    }
    Decision { record: Some(record), ..decision }
}

fn advance(stored: &Record, view: &View, decision: &mut Decision) -> Record {
    let mut record = stored.clone();
    record.assignment.paused = view.requests.paused;
    record.assignment.suspect_after_ms = view.suspect_after_ms;
    if !view.requests.paused {
        members::admit(&mut record.assignment, view);
        settings::try_out(&mut record, view);
        match (record.assignment.office, record.assignment.decider) {
            (Office::Founding, _) => founding::advance(&mut record.assignment, view),
            (_, Decider::Ballast) => appointed::advance(&mut record, view, decision),
            (_, Decider::Engine) => elected::advance(&mut record, view, decision),
        }
    }
    if record.assignment != stored.assignment {
        record.assignment.stamp.revision += 1;
    }
    record
}

/// For evidence: "a, b and c".
pub(crate) fn list(names: impl IntoIterator<Item = impl ToString>) -> String {
    let names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    match names.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, rest)) => format!("{} and {last}", rest.join(", ")),
        None => "nobody".into(),
    }
}

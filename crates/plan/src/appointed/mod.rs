//! Who is primary and who are its witnesses, in a group where Ballast decides.
//!
//! Two rules keep acknowledged writes: every such write is on the last recorded primary and on
//! enough members of one recorded quorum; and nobody is appointed until those have been fenced
//! and have said what they hold. Clocks only decide when to try. `docs/failover.md` has the steps.

mod election;
mod failure;
mod founding;
mod members;
mod rebuild;
mod settings;
mod switchover;
mod view;
mod witnesses;

use std::time::Duration;

use ballast_model::{Assignment, Blocker, Cause, MemberName, Office, Record};
pub use members::{member_blocker, promoted_primary, serving_primary};
pub use settings::{has_settings, settings_blockers};
pub use view::{Heard, Link, View, Wish};
pub use witnesses::can_do_without;

/// An answer to a probe starts no pass, and nor does its absence, so the planner looks again.
const WHILE_PROBING: Duration = Duration::from_millis(50);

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
    fn ask_to_vouch(&mut self, view: &View) {
        self.probe.extend(
            view.heard.keys().filter(|name| view.live(name).is_some() && !view.is_vouched(name)).cloned(),
        );
        if !self.probe.is_empty() {
            self.recheck_within(WHILE_PROBING);
        }
    }
    fn recheck_within(&mut self, delay: Duration) {
        self.recheck = Some(self.recheck.map_or(delay, |sooner| sooner.min(delay)));
    }
}

pub fn decide(stored: Option<&Record>, view: &View) -> Decision {
    let mut decision = Decision::default();
    let record = match stored {
        // A founding has served nobody, so it gives way to data that turns up after all.
        Some(founding) if !founding.assignment.is_bootstrapped() && rebuild::finds_data(view) => {
            rebuild::attempt(None, view, &mut decision).or(Some(founding.clone()))
        }
        Some(founding) if founding::is_outranked(&founding.assignment, view) => {
            founding::attempt(view, &mut decision).or(Some(founding.clone()))
        }
        Some(stored) if !rebuild::is_needed(stored, view) => Some(advance(stored, view, &mut decision)),
        Some(stored) => rebuild::attempt(Some(stored), view, &mut decision).or(Some(stored.clone())),
        None if rebuild::finds_data(view) => rebuild::attempt(None, view, &mut decision),
        None => founding::attempt(view, &mut decision),
    };
    Decision { record, ..decision }
}

fn advance(stored: &Record, view: &View, decision: &mut Decision) -> Record {
    let mut record = stored.clone();
    record.assignment.paused = view.requests.paused;
    record.assignment.suspect_after_ms = view.suspect_after_ms;
    if !view.requests.paused {
        members::admit(&mut record.assignment, view);
        election::release_leases(&mut record.assignment, view);
        settings::try_out(&mut record, view);
        match record.assignment.office {
            Office::Founding => founding::advance(&mut record.assignment, view),
            Office::Held => hold(&mut record, view, decision),
            Office::Yielding => switchover::complete(&mut record, view, decision),
            Office::Vacant => election::advance(&mut record, view, decision),
        }
    }
    if record.assignment != stored.assignment {
        record.assignment.stamp.revision += 1;
    }
    record
}

fn hold(record: &mut Record, view: &View, decision: &mut Decision) {
    if let Some(election) = failure::judge(record, view, decision) {
        return election::open(record, election);
    }
    witnesses::adjust(&mut record.assignment, view);
    members::dismiss(&mut record.assignment, view);
    let for_settings = settings::restart(&mut record.assignment, view);
    switchover::consider(record, view, for_settings.then_some(Cause::SettingsChanged), decision);
}

/// For evidence: "a, b and c".
fn list(names: impl IntoIterator<Item = impl ToString>) -> String {
    let names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    match names.split_last() {
        Some((last, [])) => last.clone(),
        Some((last, rest)) => format!("{} and {last}", rest.join(", ")),
        None => "nobody".into(),
    }
}

fn is_async(assignment: &Assignment) -> bool {
    assignment.quorums().any(|quorum| quorum.is_async())
}

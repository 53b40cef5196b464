//! Who is primary and who are its witnesses, in a group where Ballast decides.
//!
//! Two rules keep acknowledged writes: every such write is on the last recorded primary and on
//! enough members of one recorded quorum; and nobody is appointed until those have been fenced
//! and have said what they hold. Clocks only decide when to try. `docs/failover.md` has the steps.

mod election;
mod failure;
mod members;
pub(crate) mod mirror;
mod rebuild;
mod switchover;
mod witnesses;

use ballast_model::{Assignment, Cause, Durability, Office, Record};
pub(crate) use election::{count_ahead, witness_missing};
pub(crate) use members::{member_blocker, promoted_primary, serving_primary};
pub(crate) use rebuild::attempt as rebuild;
pub use witnesses::can_do_without;

use crate::protocol::{Decision, View, WHILE_PROBING, list, settings};

pub(crate) fn take_office(assignment: &mut Assignment, view: &View) {
    if view.durability == Durability::Required {
        witnesses::aim_for(assignment, witnesses::nobody());
    }
}

pub(crate) fn advance(record: &mut Record, view: &View, decision: &mut Decision) {
    election::release_leases(&mut record.assignment, view);
    witnesses::keep_unlogged_writes(&mut record.assignment, view);
    match record.assignment.office {
        Office::Founding => {}
        Office::Held => hold(record, view, decision),
        Office::Yielding => switchover::complete(record, view, decision),
        Office::Vacant => election::advance(record, view, decision),
        Office::Mirroring => mirror::follow(&mut record.assignment, view),
        Office::Parting => mirror::part(&mut record.assignment, view, decision),
    }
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

fn is_async(assignment: &Assignment) -> bool {
    assignment.quorums().any(|quorum| quorum.is_async())
}

#![cfg(test)]

use std::time::Duration;

use ballast_member::{Data, Health, History, Member, Outcome, Probe, Step};
use ballast_model::{
    protocol::{Beat, Claim, Sent},
    *,
};

fn id(name: &str) -> MemberId {
    MemberId { name: name.into(), incarnation: name.into() }
}

#[test]
fn a_former_primary_admits_no_reader_while_the_write_service_may_still_lead_to_it() {
    let term = Term { made: 1, epoch: Epoch(2) };
    let assignment = Assignment {
        lineage: "lineage".into(),
        stamp: Stamp { term, revision: 9 },
        primary: id("new"),
        office: Office::Held,
        witnesses: Quorum::alone(&id("new")),
        outgoing: vec![],
        members: ["new", "old"].map(|name| (name.into(), name.into())).into(),
        leaseholders: Default::default(),
        suspect_after_ms: 2000,
        paused: false,
    };
    let (start, later) = (Duration::from_secs(100), Duration::from_secs(105));
    let mut old = Member::new(id("old"), Some(assignment), Data::Usable, start);
    let claim = Claim { lineage: "lineage".into(), term, primary: id("new"), sent: Sent(start) };
    old.heard_beat(&Beat { claim, promoted: true }, [127, 0, 0, 1].into(), start).unwrap();
    for outcome in
        [Outcome::Located(Position::default()), Outcome::Compared(History::Continues), Outcome::Done]
    {
        old.begin(start).unwrap();
        old.finish(outcome, Data::Usable, start);
    }
    old.probed(Probe { health: Health::Standby { streaming: true, received: 1 }, version: None }, start);
    assert_eq!(old.report(start).state, State::Standby { streaming: true, open: false });
    assert_eq!((old.begin(start), old.is_ready(start)), (None, false));

    assert_eq!(old.begin(later), Some(Step::Open));
    old.finish(Outcome::Done, Data::Usable, later);
    assert!(old.is_ready(later));
}

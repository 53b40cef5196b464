//! Finding a consumer whose position is in a former primary's log, beyond commits of this one. The server would pass
//! over those commits without a word. Only a consumer's first request after a promotion tells.

use super::catalog::{Slot, Slots};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Consumer {
    /// Its position is one in the log that the group has now.
    InStep,
    /// It has not connected since a promotion, after which commits began at this position.
    Away { commits_from: u64 },
}

/// What the agent has seen of a primary's slots before this look.
#[derive(Default)]
pub enum LastLook {
    /// It has just started or was paused, so a consumer may have come and gone unseen.
    #[default]
    Missed,
    /// That was at the promotion, before any consumer was admitted.
    AtPromotion {
        commits_from: u64,
        slots: Slots,
    },
    Recent,
}

pub struct TooFarAhead;

impl Consumer {
    pub fn review(self, name: &str, slot: &Slot, last_look: &LastLook) -> Result<Self, TooFarAhead> {
        let before = match last_look {
            LastLook::Missed if self.has_returned(slot) => Self::InStep,
            // The list of slots can be older than the copy, if the former primary failed soon after its own promotion.
            LastLook::AtPromotion { commits_from, slots }
                if slots.get(name).is_some_and(|it| self.has_returned(it)) =>
            {
                Self::Away { commits_from: *commits_from }
            }
            _ => self,
        };
        let Self::Away { commits_from } = before else { return Ok(before) };
        match slot.requested {
            // The slot was dropped and made again.
            _ if slot.restart > commits_from => Ok(Self::InStep),
            Some(position) if position > commits_from => Err(TooFarAhead),
            None if !before.has_returned(slot) => Ok(before),
            _ => Ok(Self::InStep),
        }
    }

    fn has_returned(self, slot: &Slot) -> bool {
        match self {
            Self::InStep => true,
            Self::Away { commits_from } => slot.confirmed > commits_from,
        }
    }
}

#[test]
fn only_the_first_request_after_a_promotion_can_be_too_far_ahead() {
    use {Consumer::InStep, LastLook::*};
    let away = |commits_from| Consumer::Away { commits_from };
    let slot = |restart, confirmed, requested| Slot { restart, confirmed, requested, ..Slot::default() };
    let promoted =
        |confirmed| AtPromotion { commits_from: 200, slots: [("s".into(), slot(0, confirmed, None))].into() };
    for (case, consumer, last_look, slot, outcome) in [
        ("still away", away(100), Recent, slot(0, 50, None), Some(away(100))),
        ("read by SQL", away(100), Recent, slot(0, 150, None), Some(InStep)),
        ("back", away(100), Recent, slot(0, 150, Some(100)), Some(InStep)),
        ("ahead", away(100), Recent, slot(0, 50, Some(101)), None),
        ("ahead, and confirmed", away(100), Recent, slot(0, 101, Some(101)), None),
        ("a later request", InStep, Recent, slot(0, 150, Some(200)), Some(InStep)),
        ("a later request in a pause", away(100), Missed, slot(0, 150, Some(150)), Some(InStep)),
        ("a new slot", away(100), Recent, slot(120, 150, Some(150)), Some(InStep)),
        ("promoted", InStep, promoted(50), slot(0, 50, None), Some(away(200))),
        ("promoted, and ahead at once", InStep, promoted(50), slot(0, 201, Some(201)), None),
        ("away for two promotions", away(100), promoted(50), slot(0, 50, Some(150)), None),
        ("back between two promotions", away(100), promoted(120), slot(0, 120, Some(150)), Some(InStep)),
    ] {
        assert_eq!(consumer.review("s", &slot, &last_look).ok(), outcome, "{case}");
    }
}

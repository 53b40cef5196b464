//! Keeping an ensemble's member list equal to the spec, one change at a time.
//!
//! Each pass brings the entries into line with the leader's list (`member_list`), orders the next of the `changes`, and
//! then follows the leader. `view` joins the entries with the reports.

mod advance;
mod bootstrap;
mod changes;
mod health;
mod member_list;
mod no_leader;
mod view;

pub use advance::advance;
pub use bootstrap::first_state;
pub use health::{alarm, has_fresh_majority, health, is_at_rest};

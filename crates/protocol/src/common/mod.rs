//! What the planners of all kinds share. Nothing here calls into one of them.
//!
//! A planner reads a [`view::View`], and adds its blockers to a [`decision::Decision`]. Each kind sums its members up
//! as a [`health::GroupHealth`], by which [`restart`] and [`switchover`] judge when a member may be disturbed.

pub mod decision;
pub mod evidence;
pub mod force;
pub mod health;
pub mod logical_slots;
pub mod membership;
pub mod restart;
pub mod switchover;
pub mod trial;
pub mod view;
pub mod volumes;

//! One OpsRequest, one write at a time.
//!
//! A request is first turned into a script of absolute edits, which is stored. The cluster then gets
//! the edits and the request's UID in one write, so a crash anywhere applies them exactly once. The
//! queue is read from the requests themselves: there is no lock that a failed or deleted one could hold.
//!
//! A status is stored only by `wait`, which takes a cause, or by `end`. So no request waits in silence.

mod context;
mod creation;
mod pass;
mod preparation;
mod progress;
mod queue;
mod report;
mod resharding;

pub use self::{
    context::{Observed, Plan, Write},
    pass::{asked_of_components, plan},
    queue::affected,
    report::{delayed, refused},
};

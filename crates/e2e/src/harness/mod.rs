//! What the tests are written with.

mod database;
mod manifest;
mod process;
mod protocol;
mod runner;
mod site;
mod sql;
mod wait;
mod writer;

pub use database::Database;
pub use manifest::Manifest;
pub use process::{Memory, Process};
pub use runner::{Test, run};
pub use site::Site;
pub use sql::Sql;
pub use wait::eventually;
pub use writer::Writer;

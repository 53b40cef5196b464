//! What the tests are written with.

mod database;
mod manifest;
mod runner;
mod site;
mod sql;
mod wait;
mod writer;

pub use database::Database;
pub use manifest::Manifest;
pub use runner::{Test, run};
pub use site::Site;
pub use sql::Sql;
pub use wait::eventually;
pub use writer::Writer;

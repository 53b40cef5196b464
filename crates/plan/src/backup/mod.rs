//! One Backup, from its creation to the removal of its files.
//!
//! Agents learn of their jobs from the Backup's record, so a backup outlives the operator. It is Completed only
//! once every manifest is in the store and the catalogue lists it.
//!
//! `pass` picks the stage: `beginning`, `attempts` or `archive`, then `verification` and `removal`. All share `context`.

pub mod access;
mod archive;
mod attempts;
mod beginning;
mod context;
mod index;
pub mod lookup;
mod pass;
mod removal;
pub mod repository;
pub mod schedule;
mod verification;

pub use self::{
    archive::{awaited, flush, gap, name as archive_name},
    beginning::{accounts_secret, imported},
    context::{Answer, Observed, Plan, Question, RepositoryWrite, annotate, question, request},
    index::{BackupIndex, completed, folder, group_backups, is_good, is_of, jobs},
    pass::{blocked, plan},
    verification::PREFIX as VERIFIER_PREFIX,
};

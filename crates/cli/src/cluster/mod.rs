//! `ballast cluster`, with kbcli's flags and columns.

mod access;
mod backup;
mod backup_reports;
mod choice;
mod create;
mod cut_over;
mod delete;
mod describe;

mod flags;
mod list;
mod operate;
mod payloads;
mod preview;
mod submission;
mod wait;
mod without_request;

use anyhow::Result;

use self::submission::{DryRun, Submission};
use crate::session::Target;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a cluster
    Create(Box<create::Options>),
    /// List clusters
    List(list::Clusters),
    /// Show a cluster's endpoints, roles, lag, blockers and recent changes of primary
    Describe { name: String },
    /// List a cluster's members
    ListInstances(list::Scope),
    /// List OpsRequests; those that succeeded only with --status
    ListOps(list::Requests),
    /// Open the engine's own client in the primary's pod; this runs kubectl
    Connect(access::Connect),
    /// Print a member's log, by default the primary's
    Logs(access::Logs),
    #[command(flatten)]
    Operate(flags::Operation),
    /// Cancel an OpsRequest, and take its edit back
    CancelOps(operate::Cancel),
    /// End an import: turn the source's writers away, take their last writes, and open the cluster
    CutOver(cut_over::Options),
    /// Take a full backup
    Backup(backup::Take),
    /// List backups, and the times that archives can restore
    ListBackups(list::Scope),
    /// Show where a backup is, what it holds, and what it waits for
    DescribeBackup { name: String },
    /// Restore a backup into a scratch pod, check it, and record the result
    VerifyBackup(backup::Verify),
    /// Make a new cluster from a backup
    Restore(backup::Restore),
    /// Delete clusters, and by their policy their data
    Delete(delete::Options),
}

pub async fn run(target: &Target, command: Command) -> Result<()> {
    let session = async || target.connect().await;
    match command {
        Command::Create(options) => create::run(target, &options).await,
        Command::List(options) => list::clusters(&session().await?, &options).await,
        Command::Describe { name } => describe::run(&session().await?, &name).await,
        Command::ListInstances(scope) => list::instances(&session().await?, &scope).await,
        Command::ListOps(options) => list::requests(&session().await?, &options).await,
        Command::Connect(options) => access::connect(target, &session().await?, &options).await,
        Command::Logs(options) => access::logs(&session().await?, &options).await,
        Command::Operate(operation) => operate::run(target, &session().await?, &operation).await,
        Command::CancelOps(options) => operate::cancel(&session().await?, &options).await,
        Command::CutOver(options) => cut_over::run(&session().await?, &options).await,
        Command::Backup(options) => backup::take(&session().await?, &options).await,
        Command::ListBackups(scope) => backup_reports::list(&session().await?, &scope).await,
        Command::DescribeBackup { name } => backup_reports::describe(&session().await?, &name).await,
        Command::VerifyBackup(options) => backup::verify(&session().await?, &options).await,
        Command::Restore(options) => backup::restore(&session().await?, &options).await,
        Command::Delete(options) => delete::run(&session().await?, &options).await,
    }
}

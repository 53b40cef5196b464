//! Looking for anything against an upgrade to the next series, while the primary serves.
//!
//! The new server has checks of its own, such as parsing every routine. It runs them before it changes the data.

use std::{path::Path, time::Duration};

use ballast_engines::mysql::has_removed;
use ballast_model::{Check, UpgradePreview, Version};
use ballast_protocol::appointed::UpgradeStatus;
use tokio::{
    process::Command,
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    Result,
    contact::Login,
    layout::{RUN_DIR, option},
    server::{Mysqld, Role},
    unexpected,
};
use crate::{Context, StepResult, task::Task};

const BETWEEN_CHECKS: Duration = Duration::from_secs(10);
/// A query reads the definition of every table.
const PATIENCE: Duration = Duration::from_secs(600);

/// The subject, from which version on, a query for what is at fault, and what is wrong with that.
const CHECKS: [(&str, &[u32], &str, &str); 3] = [
    (
        "AUTO_INCREMENT columns",
        &[8, 4],
        "SELECT CONCAT_WS('.', table_schema, table_name, column_name) AS name FROM information_schema.columns \
         WHERE extra LIKE '%auto_increment%' AND data_type IN ('float', 'double')",
        "has AUTO_INCREMENT on FLOAT or DOUBLE; give it an integer type",
    ),
    (
        "partitions",
        &[8, 4],
        "SELECT DISTINCT CONCAT_WS('.', table_schema, table_name, column_name) AS name \
         FROM information_schema.statistics JOIN information_schema.partitions USING (table_schema, table_name) \
         WHERE sub_part IS NOT NULL AND index_name = 'PRIMARY' AND partition_method LIKE '%KEY' \
         AND (partition_expression IS NULL OR LOCATE(CONCAT('`', column_name, '`'), partition_expression))",
        "is a prefix in the key that its table is partitioned by; partition by other columns",
    ),
    (
        "authentication plugins",
        &[9],
        "SELECT CONCAT(user, '@', host) AS name FROM mysql.user WHERE plugin = 'mysql_native_password'",
        "logs in with mysql_native_password, which is gone; set its password with caching_sha2_password",
    ),
];

pub struct UpgradeCheck {
    version: Version,
    status: watch::Receiver<Option<UpgradeStatus>>,
    _task: Task,
}

impl Mysqld {
    pub(super) fn check_for_upgrade(&mut self, context: &Context) -> Option<UpgradeStatus> {
        let next = context.next_version.as_ref().filter(|_| matches!(self.role, Role::Primary(_)));
        self.upgrade_check.take_if(|it| Some(&it.version) != next);
        let (version, login) = (next?, &self.login);
        let check = self.upgrade_check.get_or_insert_with(|| {
            let (sender, status) = watch::channel(None);
            let task = Task::spawn(keep_checking(login.clone(), version.clone(), sender));
            UpgradeCheck { version: version.clone(), status, _task: task }
        });
        check.status.borrow().clone()
    }
}

async fn keep_checking(login: Login, version: Version, status: watch::Sender<Option<UpgradeStatus>>) {
    loop {
        let names = |query| names(login.clone(), query);
        status.send_replace(Some(match checks(names, &version).await.map(Check::refusal) {
            Ok(None) => UpgradeStatus::Passed,
            Ok(Some(refusal)) => UpgradeStatus::Obstructed(refusal),
            Err(error) => UpgradeStatus::Obstructed(error.to_string()),
        }));
        sleep(BETWEEN_CHECKS).await;
    }
}

async fn names(login: Login, query: &'static str) -> Result<Vec<String>> {
    let rows = timeout(PATIENCE, login.session().await?.send(vec![query])).await??;
    Ok(rows.iter().map(|row| row.get("name").unwrap_or_default()).collect())
}

/// For a process other than the agent, which has only the clients' option file to log in with. It changes nothing.
pub async fn preview(version: &Version) -> StepResult<UpgradePreview> {
    let names = async |query| {
        let mut mysql = Command::new("mysql");
        mysql.arg(option("defaults-file", &Path::new(RUN_DIR).join("my.cnf"))).args([
            "--batch",
            "--skip-column-names",
            "--execute",
            query,
        ]);
        let output = timeout(PATIENCE, mysql.kill_on_drop(true).output()).await??;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).lines().map(String::from).collect()),
            false => Err(unexpected(String::from_utf8_lossy(&output.stderr))),
        }
    };
    Ok(UpgradePreview { checks: checks(names, version).await?, ..UpgradePreview::default() })
}

/// `names` gives a name for each row of a query.
async fn checks<F: Future<Output = Result<Vec<String>>>>(
    names: impl Fn(&'static str) -> F,
    version: &Version,
) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for (subject, since, query, fault) in CHECKS {
        if *version >= Version::new(since) {
            checks
                .push(Check::new(subject, names(query).await?.iter().map(|name| format!("{name} {fault}"))));
        }
    }
    let mut persisted =
        names("SELECT variable_name AS name FROM performance_schema.persisted_variables").await?;
    persisted.retain(|it| has_removed(version, it));
    checks.push(Check::new(
        "persisted variables",
        persisted.iter().map(|it| format!("the variable {it} is gone; run RESET PERSIST {it}")),
    ));
    let prepared = names("XA RECOVER").await?.pop();
    checks.push(Check::new(
        "XA transactions",
        prepared.map(|_| "an XA transaction is prepared; commit it or roll it back".into()),
    ));
    Ok(checks)
}

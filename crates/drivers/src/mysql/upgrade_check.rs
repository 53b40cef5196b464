//! Looking for anything against an upgrade to the next series, while the primary serves.
//!
//! The new server has checks of its own, such as parsing every routine. It runs them before it changes the data.

use std::time::Duration;

use ballast_engines::mysql::has_removed;
use ballast_model::Version;
use ballast_protocol::appointed::UpgradeStatus;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    Result,
    contact::Login,
    server::{Mysqld, Role},
};
use crate::{Context, task::Task};

const BETWEEN_CHECKS: Duration = Duration::from_secs(10);
/// A query reads the definition of every table.
const PATIENCE: Duration = Duration::from_secs(600);
const MOST_OBJECTIONS: usize = 12;

/// From which version on, a query for what is at fault, and what is wrong with that.
const CHECKS: [(&[u32], &str, &str); 3] = [
    (
        &[8, 4],
        "SELECT CONCAT_WS('.', table_schema, table_name, column_name) AS name FROM information_schema.columns \
         WHERE extra LIKE '%auto_increment%' AND data_type IN ('float', 'double')",
        "has AUTO_INCREMENT on FLOAT or DOUBLE; give it an integer type",
    ),
    (
        &[8, 4],
        "SELECT DISTINCT CONCAT_WS('.', table_schema, table_name, column_name) AS name \
         FROM information_schema.statistics JOIN information_schema.partitions USING (table_schema, table_name) \
         WHERE sub_part IS NOT NULL AND index_name = 'PRIMARY' AND partition_method LIKE '%KEY' \
         AND (partition_expression IS NULL OR LOCATE(CONCAT('`', column_name, '`'), partition_expression))",
        "is a prefix in the key that its table is partitioned by; partition by other columns",
    ),
    (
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
        status.send_replace(Some(match objections(&login, &version).await {
            Ok(found) if found.is_empty() => UpgradeStatus::Passed,
            Ok(found) => UpgradeStatus::Obstructed(found[..found.len().min(MOST_OBJECTIONS)].join("\n")),
            Err(error) => UpgradeStatus::Obstructed(error.to_string()),
        }));
        sleep(BETWEEN_CHECKS).await;
    }
}

async fn objections(login: &Login, version: &Version) -> Result<Vec<String>> {
    let (session, mut found) = (login.session().await?, Vec::new());
    for (_, query, fault) in CHECKS.iter().filter(|(since, ..)| *version >= Version::new(since)) {
        for row in timeout(PATIENCE, session.send(vec![*query])).await?? {
            found.push(format!("{} {fault}", row.get::<String>("name")?));
        }
    }
    for row in
        session.rows("SELECT variable_name AS name FROM performance_schema.persisted_variables").await?
    {
        let name = Some(row.get::<String>("name")?).filter(|it| has_removed(version, it));
        found.extend(name.map(|it| format!("the variable {it} is gone; run RESET PERSIST {it}")));
    }
    if !session.rows("XA RECOVER").await?.is_empty() {
        found.push("an XA transaction is prepared; commit it or roll it back".into());
    }
    Ok(found)
}

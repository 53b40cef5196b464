//! Declared users and databases. Only what is missing is run, since each statement waits for a replica.

use std::time::Duration;

use ballast_model::{Database, Flag, Provisioning, User};
use tokio::time::Instant;

use super::{
    Mysql, Result, accounts,
    contact::Sessions,
    grant_tables,
    session::{Session, identifier, literal},
};
use crate::{Context, Declared};

const AFTER_ERRORS: Duration = Duration::from_secs(10);
/// A database or a grant on one that somebody has dropped by hand is put back after this long.
const AT_REST: Duration = Duration::from_secs(30 * 60);
/// Each with the column of `mysql.user` that shows it, and what it grants.
const FLAGS: [(Flag, &str, &str); 4] = [
    (Flag::Superuser, "Super_priv", "ALL"),
    (Flag::Createdb, "Create_priv", "CREATE"),
    (Flag::Createrole, "Create_user_priv", "CREATE USER"),
    (Flag::Replication, "Repl_slave_priv", "REPLICATION SLAVE, REPLICATION CLIENT"),
];

/// Of a row of `mysql.db`. Each column is N or Y, and Y is the second value.
const HAS_ALL: &str = "LEAST(Select_priv + 0, Insert_priv + 0, Update_priv + 0, Delete_priv + 0, Create_priv + 0, Drop_priv + 0, \
    Alter_priv + 0, Index_priv + 0, Trigger_priv + 0, Event_priv + 0) = 2";

const MAY_READ: &str = "Select_priv = 'Y' AND Show_view_priv = 'Y'";

impl Mysql {
    pub(super) fn is_provisioning_due(&self) -> bool {
        let rest = |it: &Provisioning| if it.errors.is_empty() { AT_REST } else { AFTER_ERRORS };
        self.provisioning.as_ref().is_some_and(|(last, at)| at.elapsed() > rest(last))
    }

    /// The server's refusal of one entry holds up no other, and is no failure of the step.
    pub(super) async fn provide(&mut self, sessions: &Sessions, context: &Context) -> Result<()> {
        self.provisioning = None;
        // The source may yet create the same users and databases.
        let is_importing = context.assignment.as_ref().is_some_and(|it| it.is_importing());
        let Some(declared) =
            context.declared.as_ref().filter(|it| !it.provisions.is_empty() && !is_importing)
        else {
            return Ok(());
        };
        let mut errors = Vec::new();
        let mut note = |kind: &str, name: &str, outcome: Result<()>| match outcome {
            Err(error) if error.code().is_some() => {
                errors.push(format!("{kind} {name}: {error}"));
                Ok(())
            }
            other => other,
        };
        for user in &declared.provisions.users {
            let change = async {
                let statements = for_user(user, declared, context.password_overlap, &sessions.work).await?;
                self.change_accounts(sessions, statements).await
            };
            note("user", &user.name, change.await)?;
        }
        for database in &declared.provisions.databases {
            let change = async {
                let statements = for_database(database, &declared.provisions.users, &sessions.work).await?;
                self.change_accounts(sessions, statements).await
            };
            note("database", &database.name, change.await)?;
        }
        self.provisioning = Some((Provisioning { digest: declared.digest.clone(), errors }, Instant::now()));
        Ok(())
    }
}

async fn exists(session: &Session, rows: &str) -> Result<bool> {
    Ok(session.value::<u8>(&format!("EXISTS (SELECT 1 FROM {rows})")).await? == 1)
}

async fn for_user(
    user: &User,
    declared: &Declared,
    overlap: Duration,
    session: &Session,
) -> Result<Vec<String>> {
    let (name, found) = (format!("{}@'%'", identifier(&user.name)), grant_tables::accounts(session).await?);
    let mut statements = match (declared.account(&user.name), found.get(&user.name)) {
        (Some(account), found) => accounts::converge(account, found, overlap),
        (None, None) => vec![format!("CREATE USER {name} ACCOUNT LOCK")],
        (None, Some(_)) => Vec::new(),
    };
    for (flag, column, rights) in FLAGS.into_iter().filter(|(flag, ..)| user.has(*flag)) {
        if !exists(
            session,
            &format!("mysql.user WHERE host = '%' AND user = {} AND {column} = 'Y'", literal(&user.name)),
        )
        .await?
        {
            let option = if flag == Flag::Superuser { " WITH GRANT OPTION" } else { "" };
            statements.push(format!("GRANT {rights} ON *.* TO {name}{option}"));
        }
    }
    Ok(statements)
}

async fn for_database(
    Database { name, owner, .. }: &Database,
    users: &[User],
    session: &Session,
) -> Result<Vec<String>> {
    // In a grant, `_` and `%` would stand for other databases too.
    let pattern = match session.value::<u8>("@@partial_revokes").await? {
        0 => name.replace('\\', r"\\").replace('_', r"\_").replace('%', r"\%"),
        _ => name.clone(),
    };
    let mut statements = Vec::new();
    if !exists(session, &format!("information_schema.schemata WHERE schema_name = {}", literal(name))).await?
    {
        statements.push(format!("CREATE DATABASE IF NOT EXISTS {}", identifier(name)));
    }
    let readers =
        users.iter().filter(|it| it.is_read_only).map(|it| (&it.name, "SELECT, SHOW VIEW", MAY_READ));
    for (user, rights, has_them) in [(owner, "ALL", HAS_ALL)].into_iter().chain(readers) {
        let row =
            format!("mysql.db WHERE host = '%' AND user = {} AND db = {}", literal(user), literal(&pattern));
        if !exists(session, &format!("{row} AND {has_them}")).await? {
            statements.push(format!(
                "GRANT {rights} ON {}.* TO {}@'%'",
                identifier(&pattern),
                identifier(user)
            ));
        }
    }
    Ok(statements)
}

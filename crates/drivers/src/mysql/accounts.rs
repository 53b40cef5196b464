//! The engine's accounts, which are replicated, and put back whatever users' statements do to them.

use std::{path::Path, time::Duration};

use ballast_model::Privilege;
use ballast_protocol::messages::Account;
use tokio::time::{Instant, timeout};

use super::{
    Mysql, Result, client_gate, config,
    contact::Sessions,
    grant_tables::{Found, GrantTables},
    layout::RUN_DIR,
    own_accounts::{self, AGENT},
    password::Hash,
    server::Role,
    session::{BACKGROUND_PATIENCE, identifier},
    unexpected,
};
use crate::{Context, blocking, files};

const OWNER: &str = "root";
const TO_MONITOR: [&str; 2] = ["PROCESS", "REPLICATION CLIENT"];
const TO_REPLICATE: [&str; 2] = ["REPLICATION SLAVE", "REPLICATION CLIENT"];
/// A dump that is being loaded may change the accounts again while they are put back.
const ROUNDS: usize = 5;

/// What a server runs as it creates the first data.
pub fn at_bootstrap(accounts: &[Account]) -> String {
    let created = accounts.iter().flat_map(|account| converge(account, None, Duration::ZERO));
    script(&created.chain([format!("DROP USER {OWNER}@localhost")]).collect::<Vec<_>>())
}

pub fn script(statements: &[String]) -> String {
    statements.iter().map(|statement| format!("{statement};\n")).collect()
}

fn is_managed(name: &str, context: &Context) -> bool {
    let declared = context.declared.iter().flat_map(|it| &it.provisions.users).map(|it| &it.name);
    context
        .accounts
        .iter()
        .map(|it| &it.name)
        .chain(&context.disabled_accounts)
        .chain(declared)
        .any(|it| it == name)
}

fn statements(tables: &GrantTables, context: &Context) -> Vec<String> {
    let is_open = |name: &&String| tables.accounts.get(*name).is_some_and(|it| !it.is_locked);
    let locks = context.disabled_accounts.iter().filter(is_open);
    let of_account = |account: &Account| {
        let mut statements = converge(account, tables.accounts.get(&account.name), context.password_overlap);
        if is_open(&&account.name) && !has_rights(account, tables) {
            statements.extend(grants(account));
        }
        statements
    };
    locks
        .map(|name| format!("ALTER USER {}@'%' ACCOUNT LOCK", identifier(name)))
        .chain(context.accounts.iter().flat_map(of_account))
        .collect()
}

/// Nothing for an account that is as it should be: to set a password again would push the old one out.
/// A new account is locked until it has its rights, so that a crash in between is made good.
pub fn converge(account: &Account, found: Option<&Found>, overlap: Duration) -> Vec<String> {
    let name = format!("{}@'%'", identifier(&account.name));
    let identified = || Hash::new(&account.password).clause();
    let mut statements = Vec::new();
    match found {
        None => statements.push(format!("CREATE USER {name} {} ACCOUNT LOCK", identified())),
        Some(found @ Found { hash: Some(hash), .. }) if hash.is_of(&account.password) => {
            let is_over = found.overlapping_for().is_some_and(|time| time >= overlap);
            statements.extend(is_over.then(|| format!("ALTER USER {name} DISCARD OLD PASSWORD")));
        }
        Some(Found { hash, is_locked, .. }) => {
            let retains =
                !overlap.is_zero() && !is_locked && hash.as_ref().is_some_and(|it| !it.0.is_empty());
            let retain = if retains { " RETAIN CURRENT PASSWORD" } else { "" };
            statements.push(format!("ALTER USER {name} {}{retain}", identified()));
        }
    }
    if found.is_none_or(|it| it.is_locked) {
        statements.extend(grants(account));
        statements.push(format!("ALTER USER {name} ACCOUNT UNLOCK"));
    }
    statements
}

fn grants(account: &Account) -> Vec<String> {
    let name = format!("{}@'%'", identifier(&account.name));
    match account.privilege {
        Privilege::Administer => vec![format!("GRANT ALL ON *.* TO {name} WITH GRANT OPTION")],
        Privilege::Monitor => vec![
            format!("GRANT {} ON *.* TO {name}", TO_MONITOR.join(", ")),
            format!("GRANT SELECT ON performance_schema.* TO {name}"),
        ],
        Privilege::Replicate => vec![format!("GRANT {} ON *.* TO {name}", TO_REPLICATE.join(", "))],
        Privilege::Declared => Vec::new(),
    }
}

fn has_rights(Account { name, privilege, .. }: &Account, tables: &GrantTables) -> bool {
    match privilege {
        // What ALL stands for depends on the version, and the agent was granted it when the server started.
        Privilege::Administer => tables.grants(name, tables.rights_of(AGENT)),
        Privilege::Monitor => tables.grants(name, TO_MONITOR),
        Privilege::Replicate => tables.grants(name, TO_REPLICATE),
        Privilege::Declared => true,
    }
}

impl Mysql {
    pub(super) async fn set_accounts(&mut self, context: &Context) -> Result<()> {
        let sessions = self.sessions().await?;
        self.change_peer_password(&sessions, context).await?;
        let mut was_reloaded = self.restore_own_accounts(&sessions, context).await?;
        if !matches!(self.server()?.role, Role::Primary(_)) {
            return Ok(());
        }
        let mut before = GrantTables::read(&sessions.work).await?;
        for _ in 0..ROUNDS {
            let (tables, wanted) = (before.clone(), context.clone());
            let mut statements = blocking(move || Ok(statements(&tables, &wanted))).await?;
            // A replica judges these statements by the accounts that it last loaded.
            if std::mem::take(&mut was_reloaded) {
                statements.insert(0, "FLUSH PRIVILEGES".into());
            }
            self.change_accounts(&sessions, statements).await?;
            self.provide(&sessions, context).await?;
            let after = GrantTables::read(&sessions.work).await?;
            let managed = after.only(|name| is_managed(name, context));
            if managed == before.only(|name| is_managed(name, context)) {
                let oldest = managed.accounts.values().filter_map(Found::overlapping_for).max();
                let left = oldest.map(|time| context.password_overlap.saturating_sub(time));
                self.discard_at = left.and_then(|it| Instant::now().checked_add(it));
                self.primary_state()?.verified = Some(managed);
                return Ok(());
            }
            before = after;
        }
        Err(unexpected("another session keeps changing them"))
    }

    /// Whether a user's statement has changed an account that is Ballast's to keep. That counts once two
    /// readings agree, so that no repair gets between the statements with which a dump replaces a grant table.
    pub(super) async fn were_accounts_changed(
        &mut self,
        sessions: &Sessions,
        context: &Context,
    ) -> Result<bool> {
        let tables = timeout(BACKGROUND_PATIENCE, GrantTables::read(&sessions.work)).await??;
        let tables = tables.only(|name| is_managed(name, context) || own_accounts::is_own(name));
        if self.server()?.last_reading.replace(tables.clone()).as_ref() != Some(&tables) {
            return Ok(false);
        }
        let managed = tables.only(|name| is_managed(name, context));
        let differs =
            self.primary_state().is_ok_and(|it| it.verified.as_ref().is_some_and(|it| *it != managed));
        Ok(differs || !self.are_own_accounts_whole(&tables, context)?)
    }

    pub(super) fn are_accounts_due(&mut self, context: &Context) -> bool {
        let hash = self.peer_secret(context).map(|secret| secret.hash);
        let Some(server) = &self.server else { return false };
        hash.is_ok_and(|hash| hash != server.peer_hash)
            || (matches!(server.role, Role::Primary(_))
                && (self.discard_at.is_some_and(|at| at <= Instant::now()) || self.is_provisioning_due()))
    }

    pub(super) async fn change_accounts(
        &mut self,
        sessions: &Sessions,
        statements: Vec<String>,
    ) -> Result<()> {
        if statements.is_empty() {
            return Ok(());
        }
        // While such a statement waits for a replica, nobody can log in, and no replica either.
        self.check_acknowledgers(sessions).await?;
        client_gate::unguarded(sessions, self.server()?.new_session().await?.run(statements)).await
    }

    /// Lets `mysql` in the pod log in with no password among its arguments. `MYSQL_HOME` leads it here.
    pub(super) fn offer_password(&mut self, context: &Context) -> std::io::Result<()> {
        let password = context.accounts.iter().find(|it| it.name == OWNER).map(|it| &it.password);
        if let Some(password) = password.filter(|it| self.offered_password.as_ref() != Some(it)) {
            let options = [
                ("user", OWNER),
                ("password", password.expose()),
                ("socket", &format!("{RUN_DIR}/mysqld.sock")),
            ];
            let lines = options.map(|(name, value)| config::line(name, value)).concat();
            files::write(&Path::new(RUN_DIR).join("my.cnf"), format!("[client]\n{lines}"))?;
            self.offered_password = Some(password.clone());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ballast_model::Password;

    use super::*;

    const OVERLAP: Duration = Duration::from_secs(300);

    fn account(password: &str) -> Account {
        Account { name: "a`b".into(), privilege: Privilege::Monitor, password: Password::new(password) }
    }

    fn having(password: &str, overlapping_for: Option<u64>) -> Found {
        let hash = Some(Hash::new(&Password::new(password)));
        let replaced_at =
            overlapping_for.map(|seconds| jiff::Timestamp::now() - Duration::from_secs(seconds));
        Found { hash, is_locked: false, requires_tls: false, replaced_at }
    }

    #[test]
    fn names_are_quoted_and_passwords_never_appear() {
        let sql = converge(&account("'; DROP x; --"), None, OVERLAP).concat();
        assert!(
            sql.starts_with("CREATE USER `a``b`@'%' IDENTIFIED WITH caching_sha2_password AS 0x"),
            "{sql}"
        );
        assert!(!sql.contains("DROP"), "{sql}");
    }

    #[test]
    fn an_old_password_is_retained_once_and_discarded_when_its_time_is_over() {
        let plan = |found| converge(&account("new"), Some(&found), OVERLAP).concat();
        assert!(plan(having("old", None)).ends_with("RETAIN CURRENT PASSWORD"));
        assert_eq!(plan(having("new", Some(200))), "");
        assert!(plan(having("new", Some(300))).ends_with("DISCARD OLD PASSWORD"));
    }
}

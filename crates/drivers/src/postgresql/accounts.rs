//! The first data, and the roles in it.

use std::{fs, io, path::PathBuf};

use ballast_model::{Privilege, protocol::Account};
use postgres_protocol::{
    escape::{escape_identifier, escape_literal},
    password::scram_sha_256,
};
use rustix::process::{getgid, getuid};

use super::{Error, Postgresql, Result, upstream::replication_password};
use crate::{
    Context, Driver, blocking, files,
    process::{Line, Process},
};

/// A superuser with no password, so it can log in only over the pod's own socket.
pub const AGENT: &str = "ballast";
pub const REPLICATOR: &str = "ballast_replicator";
const OWNER: &str = "postgres";

/// What `pg_rewind` and the comparison of histories call.
const REPLICATOR_FUNCTIONS: &str = "pg_ls_dir(text, boolean, boolean), pg_stat_file(text, boolean), \
    pg_read_binary_file(text), pg_read_binary_file(text, bigint, bigint, boolean)";

impl Postgresql {
    pub(super) async fn initialize(&mut self, context: &Context) -> Result<()> {
        self.clear_data().await?;
        let mut initdb = self.layout.command("initdb");
        initdb.arg("--pgdata").arg(&self.layout.data).envs(self.passwd_entry()?);
        initdb.args([
            "--username",
            OWNER,
            "--data-checksums",
            "--encoding=UTF8",
            "--auth=reject",
            "--no-sync",
        ]);
        Process::spawn(&mut initdb, |_| Line::Evidence)?.finish("").await?;
        let accounts = with_replicator(context)?;
        let mut statements = blocking(move || Ok(statements(&accounts, &[OWNER.to_owned()]))).await?;
        statements.extend([
            format!("CREATE ROLE {AGENT} LOGIN SUPERUSER;\n"),
            format!("GRANT pg_monitor TO {REPLICATOR};\n"),
            format!("GRANT EXECUTE ON FUNCTION {REPLICATOR_FUNCTIONS} TO {REPLICATOR};\n"),
        ]);
        Process::spawn(self.layout.single_user(&[]).envs(self.passwd_entry()?), |_| Line::Evidence)?
            .finish(&statements.concat())
            .await?;
        self.mark_whole().await
    }

    /// The tools are told not to sync, because doing it once for the volume is much quicker.
    pub(super) async fn mark_whole(&self) -> Result<()> {
        let layout = self.layout.clone();
        blocking(move || Ok(rustix::fs::syncfs(fs::File::open(&layout.root)?)?)).await?;
        // Not in the same job, which would go on even if this step were abandoned.
        Ok(files::remove(&self.layout.incomplete)?)
    }

    pub(super) async fn clear_data(&mut self) -> Result<()> {
        self.kill().await?;
        self.discard()?;
        let data = self.layout.data.clone();
        Ok(blocking(move || files::remove_tree(&data)).await?)
    }

    pub(super) async fn apply_accounts(&mut self, context: &Context) -> Result<()> {
        let accounts = with_replicator(context)?;
        let session = self.session().await?;
        let existing: Vec<String> = session.column("SELECT rolname::text FROM pg_roles", &[]).await?;
        let disabled = context.disabled_accounts.iter().filter(|name| existing.contains(name));
        let locks: String =
            disabled.map(|name| format!("ALTER ROLE {} NOLOGIN;\n", escape_identifier(name))).collect();
        session
            .execute(&(blocking(move || Ok(statements(&accounts, &existing))).await?.concat() + &locks))
            .await
    }

    /// `initdb` and single-user mode refuse a user id that has no name, and the platform may have picked any.
    pub(super) fn passwd_entry(&self) -> io::Result<Vec<(&'static str, PathBuf)>> {
        let nested = fs::read_dir("/usr/lib").into_iter().flatten().flatten().map(|entry| entry.path());
        let mut candidates = [PathBuf::from("/usr/lib")]
            .into_iter()
            .chain(nested)
            .map(|folder| folder.join("libnss_wrapper.so"));
        let Some(library) = candidates.find(|library| library.exists()) else { return Ok(Vec::new()) };
        let (user, group) = (getuid().as_raw(), getgid().as_raw());
        let (passwd, groups) = (self.layout.config.join("passwd"), self.layout.config.join("group"));
        files::create_dir(&self.layout.config)?;
        files::write(&passwd, format!("{OWNER}:x:{user}:{group}::/tmp:/bin/false\n"))?;
        files::write(&groups, format!("{OWNER}:x:{group}:\n"))?;
        Ok(vec![("LD_PRELOAD", library), ("NSS_WRAPPER_PASSWD", passwd), ("NSS_WRAPPER_GROUP", groups)])
    }
}

fn with_replicator(context: &Context) -> std::result::Result<Vec<Account>, Error> {
    let password = replication_password(context)?.clone();
    let replicator = Account { name: REPLICATOR.into(), privilege: Privilege::Replicate, password };
    Ok(context.accounts.iter().cloned().chain([replicator]).collect())
}

/// The server is sent only a hash, so a password is never SQL and can never reach its log.
fn statements(accounts: &[Account], existing: &[String]) -> Vec<String> {
    let statement = |account: &Account| {
        let name = escape_identifier(&account.name);
        let hash = escape_literal(&scram_sha_256(account.password.expose().as_bytes()));
        let rights = match account.privilege {
            _ if existing.contains(&account.name) => {
                return format!("ALTER ROLE {name} LOGIN PASSWORD {hash};\n");
            }
            Privilege::Administer => "SUPERUSER",
            Privilege::Monitor => "IN ROLE pg_monitor",
            Privilege::Replicate => "REPLICATION",
        };
        format!("CREATE ROLE {name} LOGIN PASSWORD {hash} {rights};\n")
    };
    accounts.iter().map(statement).collect()
}

#[cfg(test)]
mod tests {
    use ballast_model::Password;

    use super::*;

    #[test]
    fn names_are_quoted_and_passwords_never_appear() {
        let account = Account {
            name: "a\"b".into(),
            privilege: Privilege::Monitor,
            password: Password::new("'; DROP x; --"),
        };
        let sql = statements(&[account], &[]).concat();
        assert!(sql.starts_with("CREATE ROLE \"a\"\"b\" LOGIN PASSWORD 'SCRAM-SHA-256$"), "{sql}");
        assert!(!sql.contains("DROP"), "{sql}");
    }
}

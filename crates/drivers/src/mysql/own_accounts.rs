//! Ballast's own accounts, which each server has for itself. A dump of every database replaces them with those of its source.

use std::collections::BTreeSet;

use super::{
    Mysql, Result,
    accounts::script,
    assignment, client_gate,
    contact::Sessions,
    grant_tables::{self, GRANT_OPTION, GrantTables},
    password::Hash,
    replication_accounts::{self, ROLE, ReplicationAccount},
    server::Role,
    session::identifier,
    unexpected,
};
use crate::Context;

/// Its password is drawn at each start.
pub const AGENT: &str = "ballast_agent";
/// With this a primary asks its followers how far they are.
pub const PEER: &str = "ballast_peer";

/// So that no limit that users set for all accounts locks Ballast out.
pub const UNLIMITED: &str = "WITH MAX_USER_CONNECTIONS 1000 PASSWORD EXPIRE NEVER";
/// The last two of each let it in while the server is closed.
const RIGHTS: [(&str, &[&str]); 2] = [
    (ROLE, &["REPLICATION SLAVE", "BACKUP_ADMIN", "SERVICE_CONNECTION_ADMIN", "CONNECTION_ADMIN"]),
    (PEER, &["REPLICATION CLIENT", "SERVICE_CONNECTION_ADMIN", "CONNECTION_ADMIN"]),
];
/// The agent is granted all, and could not do without these.
const AGENTS_RIGHTS: [&str; 6] =
    ["SUPER", "PROCESS", "RELOAD", "CREATE USER", "SERVICE_CONNECTION_ADMIN", GRANT_OPTION];

pub fn is_own(name: &str) -> bool {
    [AGENT, PEER, ROLE].contains(&name) || ReplicationAccount::of(name).is_some()
}

/// What a server runs before it accepts connections.
pub fn at_start(agent: &Hash, peer: &Hash) -> String {
    let unguard = [
        client_gate::SHUT,
        "SET sql_log_bin = 0, sql_log_off = 1, autocommit = 1",
        "SET GLOBAL super_read_only = OFF",
    ];
    let guard = ["SET GLOBAL super_read_only = ON".to_owned()];
    script(&[&unguard.map(String::from)[..], &creation(agent, peer), &guard].concat())
}

/// A session keeps its privileges while its own account is dropped, so the agent can run these too.
fn creation(agent: &Hash, peer: &Hash) -> Vec<String> {
    let accounts = [
        format!("DROP USER IF EXISTS {AGENT}, {PEER}"),
        format!("CREATE USER {AGENT} {}, {PEER} {} {UNLIMITED}", agent.clause(), peer.clause()),
        format!("GRANT ALL ON *.* TO {AGENT} WITH GRANT OPTION"),
        format!("CREATE ROLE IF NOT EXISTS {ROLE}"),
    ];
    let grants = RIGHTS.map(|(name, rights)| format!("GRANT {} ON *.* TO {name}", rights.join(", ")));
    accounts.into_iter().chain(grants).collect()
}

fn logs_in(tables: &GrantTables, name: &str, hash: &Hash) -> bool {
    tables
        .accounts
        .get(name)
        .is_some_and(|it| it.hash.as_ref() == Some(hash) && !it.is_locked && !it.requires_tls)
}

fn are_as_created(tables: &GrantTables, agent: &Hash, peer: &Hash) -> bool {
    logs_in(tables, AGENT, agent)
        && logs_in(tables, PEER, peer)
        && tables.grants(AGENT, AGENTS_RIGHTS)
        && RIGHTS.iter().all(|(name, rights)| tables.grants(name, rights.iter().copied()))
}

impl Mysql {
    pub(super) async fn change_peer_password(
        &mut self,
        sessions: &Sessions,
        context: &Context,
    ) -> Result<()> {
        let hash = self.peer_secret(context)?.hash;
        if self.server()?.peer_hash != hash {
            let names = grant_tables::accounts(&sessions.work).await?.into_keys();
            let own = names.filter(|name| name == PEER || ReplicationAccount::of(name).is_some());
            let changes: Vec<_> =
                own.map(|it| format!("ALTER USER {} {}", identifier(&it), hash.clause())).collect();
            client_gate::unguarded(sessions, sessions.work.run(changes)).await?;
            self.server()?.peer_hash = hash;
        }
        Ok(())
    }

    pub(super) fn are_own_accounts_whole(&mut self, tables: &GrantTables, context: &Context) -> Result<bool> {
        let (replication_accounts, server) = (self.accounts_in_force(context)?, self.server()?);
        Ok(are_as_created(tables, &server.agent_hash, &server.peer_hash)
            && replication_accounts.iter().all(|replication_account| {
                logs_in(tables, &replication_account.account(), &server.peer_hash)
            }))
    }

    /// Returns whether the server had to load its grant tables again.
    pub(super) async fn restore_own_accounts(
        &mut self,
        sessions: &Sessions,
        context: &Context,
    ) -> Result<bool> {
        let tables = GrantTables::read(&sessions.work).await?;
        if self.are_own_accounts_whole(&tables, context)? {
            return Ok(false);
        }
        tracing::warn!("a statement has changed Ballast's own accounts, which are made anew");
        let (replication_accounts, server) = (self.accounts_in_force(context)?, self.server()?);
        let (agent, peer) = (server.agent_hash.clone(), server.peer_hash.clone());
        let reloads = !are_as_created(&tables, &agent, &peer);
        let mut statements = Vec::new();
        if reloads {
            statements.push("FLUSH LOCAL PRIVILEGES".to_owned());
            statements.extend(creation(&agent, &peer));
        }
        statements.extend(
            replication_accounts
                .iter()
                .map(|it| format!("DROP USER IF EXISTS {}", identifier(&it.account()))),
        );
        client_gate::unguarded(sessions, sessions.work.run(statements)).await?;
        replication_accounts::provide(sessions, &replication_accounts, &peer).await?;
        match self.are_own_accounts_whole(&GrantTables::read(&sessions.work).await?, context)? {
            true => Ok(reloads),
            false => Err(unexpected("another session keeps changing Ballast's own")),
        }
    }

    /// None on a replica, and none while the synchronous replicas are being changed.
    fn accounts_in_force(&mut self, context: &Context) -> Result<BTreeSet<ReplicationAccount>> {
        let (me, assignment) = (self.environment.incarnation.clone(), assignment(context)?);
        Ok(match &self.server()?.role {
            Role::Primary(primary_state) => primary_state
                .acks
                .iter()
                .flat_map(|acks| replication_accounts::wanted(assignment, &me, acks))
                .collect(),
            Role::Standby | Role::Parked => BTreeSet::new(),
        })
    }
}

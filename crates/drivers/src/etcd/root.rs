//! The user `root`, which the leader keeps as its Secret has it. Turning authentication on is left to people.

use std::time::Duration;

use ballast_engines::etcd::ROOT;
use ballast_model::Password;
use tokio::time::Instant;

use super::{Etcd, Result, gateway::Gateway, probe::gauge};
use crate::Context;

/// A role without rights, whose existence says that root is Ballast's to keep. It is in the data, so backups have it too.
const MARK: &str = "ballast-keeps-root";
const BETWEEN_LOOKS: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    AddRole(&'static str),
    AddUser,
    SetPassword,
    GrantRole,
}

struct Found {
    roles: Vec<String>,
    root: Option<Root>,
}

struct Root {
    roles: Vec<String>,
    /// It has the Secret's password. etcd tells only while authentication is on.
    logs_in: bool,
}

impl Found {
    /// Nothing, if root is somebody's own: a new password would lock that person's clients out.
    fn edits(&self) -> Option<Vec<Edit>> {
        let lacks = |role| self.roles.iter().all(|it| it != role);
        let of_user = match &self.root {
            None => Some(Edit::AddUser),
            Some(Root { logs_in: true, .. }) => None,
            Some(_) if lacks(MARK) => return None,
            Some(_) => Some(Edit::SetPassword),
        };
        let is_granted = self.root.as_ref().is_some_and(|root| root.roles.iter().any(|it| it == ROOT));
        // The mark goes first, or a crash could leave a user that looks like somebody's own.
        let roles = [MARK, ROOT].into_iter().filter(|it| lacks(it)).map(Edit::AddRole);
        Some(roles.chain(of_user).chain((!is_granted).then_some(Edit::GrantRole)).collect())
    }
}

/// How the leader left root. Asking about users writes to the log, so it asks again only when something has changed.
pub struct Checked {
    password: Password,
    /// etcd's count of changes to users and roles.
    revision: u64,
    looked_at: Instant,
    is_foreign: bool,
}

impl Checked {
    pub fn notice(&self) -> Option<String> {
        self.is_foreign.then(|| {
            format!("etcd's user {ROOT} was made by hand, so Ballast leaves its password alone, and the Secret's may not work")
        })
    }
}

fn wanted_password(context: &Context) -> Option<&Password> {
    context.accounts.iter().find(|it| it.name == ROOT).filter(|_| !context.is_paused()).map(|it| &it.password)
}

async fn find(gateway: &Gateway, password: &Password, is_enabled: bool) -> Result<Found> {
    let root = match gateway.users().await?.iter().any(|it| it == ROOT) {
        true => Some(Root {
            roles: gateway.roles_of(ROOT).await?,
            logs_in: is_enabled && gateway.admits(ROOT, password).await?,
        }),
        false => None,
    };
    Ok(Found { roles: gateway.roles().await?, root })
}

impl Etcd {
    /// Call it only on the leader.
    pub(super) async fn is_root_in_doubt(&mut self, context: &Context) -> bool {
        let (Some(runtime), Some(password)) = (&mut self.runtime, wanted_password(context)) else {
            return false;
        };
        runtime.root.take_if(|it| it.password != *password);
        if let Some(checked) = runtime.root.as_mut().filter(|it| it.looked_at.elapsed() >= BETWEEN_LOOKS) {
            checked.looked_at = Instant::now();
            let metrics = self.gateway.metrics().await.unwrap_or_default();
            let revision = gauge(&metrics, "etcd_debugging_auth_revision");
            runtime.root.take_if(|it| revision.is_some_and(|revision| revision as u64 != it.revision));
        }
        runtime.root.is_none()
    }

    pub(super) async fn keep_root(&mut self, context: &Context) -> Result<()> {
        let (Some(runtime), Some(password)) = (&mut self.runtime, wanted_password(context)) else {
            return Ok(());
        };
        let (gateway, status) = (&self.gateway, self.gateway.auth_status().await?);
        let edits = find(gateway, password, status.enabled).await?.edits();
        // Each edit counts one. Reading the count afterwards would pass over what somebody else did meanwhile.
        let mut revision = status.auth_revision;
        for edit in edits.iter().flatten() {
            match edit {
                Edit::AddRole(role) => gateway.add_role(role).await?,
                Edit::AddUser => gateway.add_user(ROOT, password).await?,
                Edit::SetPassword => gateway.set_password(ROOT, password).await?,
                Edit::GrantRole => gateway.grant_role(ROOT, ROOT).await?,
            }
            revision += 1;
        }
        let (password, is_foreign) = (password.clone(), edits.is_none());
        runtime.root = Some(Checked { password, revision, looked_at: Instant::now(), is_foreign });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Edit::*, *};

    fn edits(roles: &[&str], root: Option<(&[&str], bool)>) -> Option<Vec<Edit>> {
        let names = |names: &[&str]| names.iter().map(ToString::to_string).collect();
        let root = root.map(|(roles, logs_in)| Root { roles: names(roles), logs_in });
        Found { roles: names(roles), root }.edits()
    }

    #[test]
    fn root_is_marked_before_it_is_made_and_is_then_put_back() {
        assert_eq!(edits(&[], None).unwrap(), [AddRole(MARK), AddRole(ROOT), AddUser, GrantRole]);
        assert_eq!(edits(&[MARK, ROOT], Some((&[], false))).unwrap(), [SetPassword, GrantRole]);
    }

    #[test]
    fn a_password_that_works_is_not_set_again_since_that_would_end_every_token() {
        assert_eq!(edits(&[MARK, ROOT], Some((&[ROOT], true))).unwrap(), []);
    }

    #[test]
    fn a_root_made_by_hand_is_taken_on_only_once_the_secret_has_its_password() {
        assert_eq!(edits(&[ROOT], Some((&[ROOT], false))), None);
        assert_eq!(edits(&[ROOT], Some((&[ROOT], true))).unwrap(), [AddRole(MARK)]);
    }
}

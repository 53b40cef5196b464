//! The passwords of the accounts that an add-on's engine makes for itself.
//!
//! Its pods and actions log in with these, so they cannot simply follow the accounts' Secrets. The agents' Secret
//! keeps the password that the engine has, and the one that is being set. The cluster planner updates both, and
//! the group planner orders `accountProvision` while they differ.

use ballast_api::{AccountSpec, Component, ComponentSpec, labels};
use ballast_model::{Blocker, Code, Password};
use ballast_protocol::addon::ActionKind;
use ballast_render::{
    digest,
    secret::{self, CURRENT_PASSWORD, Data, NEXT_PASSWORD},
};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

#[derive(Clone, Debug, PartialEq)]
pub struct Rotation {
    /// What the engine has.
    pub current: Password,
    /// It stays until it is set, whatever the account's Secret says by then, or the engine could be left with a
    /// password that nothing remembers.
    pub next: Password,
    salt: Password,
}

/// What is known of the attempt to set the next password.
#[derive(Clone, Copy)]
enum Attempt {
    Open,
    Failed,
    Done,
}

impl Rotation {
    /// `agents` is the agents' Secret.
    pub fn stored(agents: &Secret, account: &AccountSpec) -> Option<Self> {
        let read = |key| secret::password(agents, &secret::copied_key(account, key));
        let salt = secret::password(agents, secret::REPLICATION_PASSWORD)?;
        Some(Self { current: read(CURRENT_PASSWORD)?, next: read(NEXT_PASSWORD)?, salt })
    }

    pub fn is_under_way(&self) -> bool {
        self.current != self.next
    }

    /// Names this change, and gives neither password away.
    pub fn digest(&self) -> String {
        digest(&(&self.salt, &self.current, &self.next))
    }

    fn advance(self, wanted: Password, attempt: Attempt) -> Self {
        match attempt {
            Attempt::Done => Self { current: self.next, next: wanted, ..self },
            Attempt::Open if self.is_under_way() => self,
            // The engine may refuse a password for good.
            Attempt::Open | Attempt::Failed => Self { next: wanted, ..self },
        }
    }
}

/// Whether the group's pending action is to set this account's password.
pub fn is_being_set(component: &Component, account: &str) -> bool {
    let pending = component.record().and_then(|it| it.assignment.actions()?.pending.as_ref());
    pending.is_some_and(|it| matches!(&it.kind, ActionKind::Account { name, .. } if name == account))
}

fn attempt(component: &Component, account: &str, rotation: &Rotation) -> Attempt {
    let actions = component.record().and_then(|it| it.assignment.actions());
    let mut blockers = component.status.iter().flat_map(|it| &it.summary.blockers);
    if actions.and_then(|it| it.accounts.get(account)) == Some(&rotation.digest()) {
        Attempt::Done
    } else if is_being_set(component, account) && blockers.any(|it| it.code == Code::ActionFailed) {
        Attempt::Failed
    } else {
        Attempt::Open
    }
}

/// Returns the account's entries in the agents' Secret, and a blocker for as long as its `own` Secret may not log in.
pub fn review(
    spec: &ComponentSpec,
    account: &AccountSpec,
    own: &Secret,
    agents: Option<&Secret>,
    component: Option<&Component>,
) -> (Data, Option<Blocker>) {
    let entries = |current: &Password, next: &Password| {
        let keys = [CURRENT_PASSWORD, NEXT_PASSWORD].map(|key| secret::copied_key(account, key));
        secret::data(keys.iter().map(String::as_str).zip([current.expose(), next.expose()]))
    };
    let Some(wanted) = secret::password(own, secret::PASSWORD) else { return (Data::new(), None) };
    let Some(stored) = agents.and_then(|it| Rotation::stored(it, account)) else {
        return (entries(&wanted, &wanted), None);
    };
    // The cluster is being created again on kept claims, whose engine has the stored password.
    let Some(component) = component else { return (entries(&stored.current, &stored.next), None) };
    let by_hand = Rotation { next: wanted.clone(), ..stored.clone() };
    if own.annotations().get(labels::PASSWORD_SET) == Some(&by_hand.digest()) {
        return (entries(&wanted, &wanted), None);
    }
    let not_set = |evidence: String| {
        Blocker::new(Code::PasswordNotSet, format!("Secret/{}", account.secret), evidence).with_command(
            format_args!(
                "kubectl -n {} annotate secret {} --overwrite {}={}",
                own.namespace().unwrap_or_default(),
                account.secret,
                labels::PASSWORD_SET,
                by_hand.digest()
            ),
        )
    };
    if spec.addon.as_ref().is_some_and(|it| it.statements.contains_key(&account.name)) {
        let attempt = attempt(component, &account.name, &stored);
        let rotation = stored.advance(wanted, attempt);
        let blocker = match attempt {
            Attempt::Failed => not_set("accountProvision fails to set its new password".into()),
            Attempt::Open | Attempt::Done => Blocker::new(
                Code::ActionRunning,
                format!("Secret/{}", account.secret),
                "accountProvision is to set its new password",
            ),
        };
        let is_awaited = rotation.is_under_way() && !spec.stopped;
        return (entries(&rotation.current, &rotation.next), is_awaited.then_some(blocker));
    }
    if !by_hand.is_under_way() {
        return (entries(&by_hand.next, &by_hand.next), None);
    }
    let evidence = format!(
        "its new password is not set, since {} has no statement.update and accountProvision for {}. \
         The cluster goes on with the old one, which is the key {} of the Secret {}",
        spec.definition,
        account.name,
        secret::copied_key(account, CURRENT_PASSWORD),
        secret::agent_secret_name(&component.name_any()),
    );
    (entries(&by_hand.current, &by_hand.current), (!spec.stopped).then(|| not_set(evidence)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rotation(current: &str, next: &str) -> Rotation {
        Rotation { current: Password::new(current), next: Password::new(next), salt: Password::new("salt") }
    }

    #[test]
    fn a_password_that_the_engine_may_have_is_kept_until_it_is_set_or_refused() {
        let cases = [
            (rotation("a", "a"), "b", Attempt::Open, rotation("a", "b")),
            (rotation("a", "b"), "c", Attempt::Open, rotation("a", "b")),
            (rotation("a", "b"), "a", Attempt::Open, rotation("a", "b")),
            (rotation("a", "b"), "b", Attempt::Done, rotation("b", "b")),
            (rotation("a", "b"), "c", Attempt::Done, rotation("b", "c")),
            (rotation("a", "b"), "b", Attempt::Failed, rotation("a", "b")),
            (rotation("a", "b"), "c", Attempt::Failed, rotation("a", "c")),
        ];
        for (index, (stored, wanted, attempt, expected)) in cases.into_iter().enumerate() {
            assert_eq!(stored.advance(Password::new(wanted), attempt), expected, "case {index}");
        }
    }
}

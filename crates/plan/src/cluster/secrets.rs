//! Account Secrets, and the one that agents use. A password is drawn once and then only read.

use ballast_api::{ComponentSpec, SecretKey};
use ballast_model::{Blocker, Code, Password, pod};
use ballast_render::{
    list_keys,
    secret::{self, Data},
};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{Mint, Observed, Plan};
use crate::{
    Action, Change, Kind, Object, Target,
    ownership::{Ownership, foreign, ownership},
};

/// Returns whether they all exist already.
pub fn converge(
    component: &str,
    spec: &ComponentSpec,
    observed: &Observed,
    mint: &mut dyn Mint,
    plan: &mut Plan,
) -> bool {
    let Some(definition) = observed.catalogue.definition(&spec.definition) else { return false };
    let namespace = &observed.owner.namespace;
    let mut secrets = Secrets { component, spec, observed, plan, all_exist: true };
    for account in spec.accounts.iter().filter(|account| !account.disabled) {
        let supplied = match account.source.as_ref().map(|source| supplied(source, observed)).transpose() {
            Ok(supplied) => supplied,
            Err(blocker) => {
                secrets.all_exist = false;
                secrets.plan.blockers.push(blocker);
                continue;
            }
        };
        let data = |password: &Password| secret::account_data(namespace, spec, definition, account, password);
        // Shards share one password, which the first of them looks after.
        let origin = account.shared_secret.as_ref().unwrap_or(&account.secret);
        let stored = secrets.find(origin).and_then(|found| secret::password(found, secret::PASSWORD));
        if spec.shard.as_ref().is_none_or(|shard| shard.ordinal == 0) {
            secrets.converge(origin, |found| match (supplied.as_ref().or(stored.as_ref()), found) {
                (Some(password), _) => Ok(data(password)),
                (None, Some(_)) => Err("its key \"password\" is missing, empty or not text".into()),
                (None, None) => Ok(data(&mint.password(account.recipe.as_ref()))),
            });
        }
        match stored.as_ref().filter(|_| secrets.is_ours(origin)) {
            _ if *origin == account.secret => {}
            Some(password) => secrets.converge(&account.secret, |_| Ok(data(password))),
            None => secrets.all_exist = false,
        }
        if let Some((name, password)) = account.second_secret.as_ref().zip(stored) {
            secrets.converge(name, |_| Ok(secret::with_endpoint(data(&password))));
        }
    }
    secrets.converge(&secret::agent_secret_name(component), |found| {
        let mut data = Data::new();
        if found.and_then(|found| secret::password(found, secret::REPLICATION_PASSWORD)).is_none() {
            data.extend(secret::data([(secret::REPLICATION_PASSWORD, mint.password(None).expose())]));
        }
        // The authority is new after Ballast's namespace has been deleted and Ballast installed again.
        if found.and_then(|found| secret::text(found, pod::CA_FILE)) != Some(mint.authority()) {
            let identity = mint.identity(namespace, component)?;
            data.extend(secret::data([
                (pod::CA_FILE, mint.authority()),
                (pod::CERTIFICATE_FILE, &identity.certificate),
                (pod::KEY_FILE, identity.key.expose()),
            ]));
        }
        Ok(data)
    });
    secrets.all_exist
}

struct Secrets<'a> {
    component: &'a str,
    spec: &'a ComponentSpec,
    observed: &'a Observed<'a>,
    plan: &'a mut Plan,
    all_exist: bool,
}

fn supplied(source: &SecretKey, observed: &Observed) -> Result<Password, Blocker> {
    let found = observed.sources.iter().find(|secret| secret.name_any() == source.name);
    found.and_then(|found| secret::password(found, &source.key)).ok_or_else(|| {
        let why = found.map_or("systemAccounts names it, and it does not exist".to_owned(), |_| {
            format!("its key {:?} is missing, empty or not text", source.key)
        });
        Blocker::new(Code::SecretMissing, format!("Secret/{}", source.name), why)
    })
}

impl<'a> Secrets<'a> {
    fn find(&self, name: &str) -> Option<&'a Secret> {
        self.observed.secrets.iter().find(|secret| secret.name_any() == name).map(AsRef::as_ref)
    }
    fn is_ours(&self, name: &str) -> bool {
        self.find(name).is_some_and(|it| ownership(&it.metadata, &self.observed.owner) == Ownership::Ours)
    }

    /// `contents` gives the entries that the Secret must have, from what it has now.
    fn converge(&mut self, name: &str, contents: impl FnOnce(Option<&Secret>) -> Result<Data, String>) {
        let found = self.find(name);
        let owned_as = found.map(|found| ownership(&found.metadata, &self.observed.owner));
        self.all_exist &= owned_as == Some(Ownership::Ours);
        if let (Some(found), Some(Ownership::Foreign)) = (found, owned_as) {
            return self.plan.blockers.push(foreign(Kind::Secret, &found.metadata));
        }
        let mut data = match contents(found) {
            Ok(data) => data,
            Err(why) => {
                return self.plan.blockers.push(Blocker::new(
                    Code::SecretMissing,
                    format!("Secret/{name}"),
                    why,
                ));
            }
        };
        let metadata = list_keys(self.observed.owner.metadata(self.component, self.spec, name));
        let Some(found) = found else {
            let secret = Secret { metadata, data: Some(data), ..Secret::default() };
            return self.plan.actions.push(Action::Create(Object::Secret(secret.into())));
        };
        data.retain(|key, value| found.data.as_ref().and_then(|data| data.get(key)) != Some(value));
        let update = (!data.is_empty())
            .then(|| Action::Patch(Target::new(Kind::Secret, &found.metadata), Change::SecretData(data)));
        self.plan.actions.extend(Action::align_metadata(Kind::Secret, &found.metadata, &metadata).or(update));
    }
}

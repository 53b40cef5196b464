//! Account Secrets, and the one that agents use. A password is drawn once and then only read.

use ballast_api::ComponentSpec;
use ballast_model::{Blocker, Code, pod};
use ballast_render::secret::{self, Data};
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
    for account in &spec.accounts {
        secrets.converge(&account.secret, |found| {
            let password = match found {
                Some(found) => secret::password(found, secret::PASSWORD)
                    .ok_or("its key \"password\" is missing, empty or not text")?,
                None => mint.password(),
            };
            Ok(secret::account_data(namespace, spec, definition, account, &password))
        });
    }
    secrets.converge(&secret::agent_secret_name(component), |found| {
        let mut data = Data::new();
        if found.and_then(|found| secret::password(found, secret::REPLICATION_PASSWORD)).is_none() {
            data.extend(secret::data([(secret::REPLICATION_PASSWORD, mint.password().expose())]));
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

impl Secrets<'_> {
    /// `contents` gives the entries that the Secret must have, from what it has now.
    fn converge(&mut self, name: &str, contents: impl FnOnce(Option<&Secret>) -> Result<Data, String>) {
        let found = self.observed.secrets.iter().find(|secret| secret.name_any() == name).map(AsRef::as_ref);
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
        let metadata = self.observed.owner.metadata(self.component, self.spec, name);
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

//! Account Secrets, and the one that agents use. A password is drawn once and then only read.

use ballast_api::{AccountSpec, Component, ComponentSpec, SecretKey, labels};
use ballast_model::{Blocker, Code, Definition, Password, Tls, pod};
use ballast_render::{
    list_keys,
    secret::{self, Data},
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;

use super::{Observed, Plan, SecretGenerator, restoring, rotation};
use crate::{
    Action, Change, Kind, Object, Target, init_accounts,
    ownership::{Ownership, foreign, ownership},
};

/// The keys of a published certificate.
const PUBLISHED: [&str; 3] = ["ca.pem", "cert.pem", "key.pem"];

/// Returns whether they all exist already.
pub fn converge(
    component: &str,
    spec: &ComponentSpec,
    tls: Option<&Tls>,
    observed: &Observed,
    generator: &mut dyn SecretGenerator,
    plan: &mut Plan,
) -> bool {
    let Some(definition) = observed.catalogue.definition_of(spec) else { return false };
    let mut secrets = Secrets::new(component, spec, observed, plan);
    let is_independent = observed.own_component(component).is_some_and(Component::is_independent);
    let moves_in = spec.bootstrap.move_in.is_some() && !is_independent;
    // Only Ballast's own Secrets are watched, so what the agents need of others is copied into theirs.
    let mut for_agents = Data::new();
    for account in spec.accounts.iter().filter(|account| !account.disabled) {
        let users_own = observed
            .source(&account.secret)
            .filter(|it| account.may_exist && !it.labels().contains_key(labels::OWNER));
        let is_awaited = moves_in && spec.accounts.first() == Some(account) && account.source.is_none();
        match users_own {
            Some(found) => {
                for_agents.extend(secrets.copy_login(found, account));
                secrets.rotate_users_own(found, account, generator);
            }
            // Under another naming scheme, every application's password would be replaced.
            None if is_awaited && secrets.find(&account.secret).is_none() => {
                let why = "to move in, it must hold the password that the database has, and so must the other accounts' Secrets";
                secrets.miss(Blocker::new(Code::SecretMissing, format!("Secret/{}", account.secret), why));
                return false;
            }
            None => secrets.converge_account(account, definition, generator),
        }
    }
    for account in spec.init_accounts() {
        for_agents.extend(secrets.review_init_account(account));
    }
    let origin = &spec.bootstrap.origin;
    // An import cleans its source up after the cut-over.
    let has_import = observed
        .own_component(component)
        .and_then(Component::record)
        .is_some_and(|it| it.assignment.import.is_some());
    let needs_source =
        (origin.source().is_some() || origin.import().is_some()) && (!is_independent || has_import);
    match spec
        .bootstrap
        .source_password
        .as_ref()
        .filter(|_| needs_source)
        .map(|source| supplied(source, observed))
    {
        Some(Ok(password)) => for_agents.extend(secret::data([(secret::SOURCE_PASSWORD, password.expose())])),
        // Kept claims may make it needless.
        Some(Err(blocker)) => secrets.plan.blockers.push(blocker),
        None => {}
    }
    for at in restoring::passphrases(component, spec, observed) {
        // An agent that lacks one says so, when it comes to need it.
        let found = supplied(&SecretKey { name: at.name.clone(), key: at.key.clone() }, observed);
        for_agents.extend(found.map(|it| (at.label(), ByteString(it.expose().into()))));
    }
    for_agents.extend(tls.iter().flat_map(|tls| secret::tls_data(tls, pod::SERVER_FILES)));
    for_agents.extend(secret::seed(spec));
    secrets.converge_agents(for_agents, generator);
    // After the agents' Secret, since every pass issues another certificate until that holds one.
    secrets.publish_certificate(tls);
    secrets.all_exist
}

impl Secrets<'_> {
    fn copy_login(&mut self, found: &Secret, account: &AccountSpec) -> Data {
        let copy = |key, text: &str| (secret::copied_key(account, key), ByteString(text.into()));
        match login(found, account, self.spec, self.observed) {
            Ok((user, password)) => {
                [copy(secret::USERNAME, user), copy(secret::PASSWORD, password.expose())].into()
            }
            Err(blocker) => {
                self.miss(blocker);
                Data::new()
            }
        }
    }

    /// The only change that is made to a Secret of the user's, and only since the manifest asks for it.
    fn rotate_users_own(
        &mut self,
        found: &Secret,
        account: &AccountSpec,
        generator: &mut dyn SecretGenerator,
    ) {
        let changes =
            rotation::advance((self.component, account), found, self.observed, generator, self.plan);
        if !changes.is_empty() {
            let target = Target::new(Kind::Secret, &found.metadata);
            self.plan.actions.push(Action::Patch(target, Change::SecretData(changes)));
        }
    }

    fn converge_account(
        &mut self,
        account: &AccountSpec,
        definition: &Definition,
        generator: &mut dyn SecretGenerator,
    ) {
        let (spec, observed) = (self.spec, self.observed);
        let supplied = match account.source.as_ref().map(|source| supplied(source, observed)).transpose() {
            Ok(supplied) => supplied,
            Err(blocker) => return self.miss(blocker),
        };
        let own = self.find(&account.secret);
        let rotated =
            own.map(|it| rotation::advance((self.component, account), it, observed, generator, self.plan));
        let rotated = Secret { data: rotated, ..Secret::default() };
        let supplied = supplied.or(secret::password(&rotated, secret::PASSWORD));
        let user = secret::text(&rotated, secret::USERNAME).or(own.map(|it| secret::user(it, account)));
        // A patch cannot remove a key, and one that no longer applies must not keep an old password or date.
        let is_optional = |key: &&str| {
            secret::OPTIONAL.contains(key) || (*key == secret::NEXT_ROTATION && account.rotation.is_none())
        };
        let had = own.into_iter().flat_map(|it| &it.data).flat_map(Data::keys);
        let mut base: Data = secret::data(had.map(String::as_str).filter(is_optional).map(|it| (it, "")));
        base.extend(rotated.data.clone().unwrap_or_default());
        let data = |password: &Password| {
            let login = (user.unwrap_or(&account.name), password);
            let current = secret::account_data(&observed.owner.namespace, spec, definition, account, login);
            base.clone().into_iter().chain(current).collect::<Data>()
        };
        // Shards share one password, which the first of them looks after.
        let origin = account.shared_secret.as_ref().unwrap_or(&account.secret);
        let stored = self.find(origin).and_then(|found| secret::password(found, secret::PASSWORD));
        if account.shared_secret.is_none() || spec.shard.as_ref().is_none_or(|shard| shard.ordinal == 0) {
            self.converge(origin, |found| match (supplied.as_ref().or(stored.as_ref()), found) {
                (Some(password), _) => Ok(data(password)),
                (None, Some(_)) => Err("its key \"password\" is missing, empty or not text".into()),
                (None, None) => {
                    let inherited = restoring::inherited(account, spec, observed);
                    Ok(data(&inherited.unwrap_or_else(|| generator.password(account.recipe.as_ref()))))
                }
            });
        }
        match stored.as_ref().filter(|_| self.is_ours(origin)) {
            _ if *origin == account.secret => {}
            Some(password) => self.converge(&account.secret, |_| Ok(data(password))),
            None => self.all_exist = false,
        }
        if let Some((name, password)) = account.second_secret.as_ref().zip(stored) {
            self.converge(name, |_| Ok(secret::with_endpoint(data(&password))));
        }
    }

    fn review_init_account(&mut self, account: &AccountSpec) -> Data {
        let ours = |name: &str| self.find(name).filter(|_| self.is_ours(name));
        let Some(own) = ours(&account.secret) else { return Data::new() };
        let (agents, component) =
            (ours(&secret::agent_secret_name(self.component)), self.observed.own_component(self.component));
        let (entries, blocker) = init_accounts::review(self.spec, account, own, agents, component);
        self.plan.blockers.extend(blocker);
        entries
    }

    fn publish_certificate(&mut self, tls: Option<&Tls>) {
        let Some((wanted, tls)) = self.spec.tls.as_ref().zip(tls) else {
            self.all_exist &= self.spec.tls.is_none();
            return;
        };
        let mut public = secret::tls_data(tls, PUBLISHED);
        public.retain(|key, _| wanted.publishes_key || key == PUBLISHED[0]);
        wanted.secrets.iter().for_each(|name| self.converge(name, |_| Ok(public.clone())));
    }

    fn converge_agents(&mut self, mut data: Data, generator: &mut dyn SecretGenerator) {
        let (owner, component) = (&self.observed.owner, self.component);
        self.converge(&secret::agent_secret_name(component), |found| {
            if found.and_then(|found| secret::password(found, secret::REPLICATION_PASSWORD)).is_none() {
                data.extend(secret::data([(
                    secret::REPLICATION_PASSWORD,
                    generator.password(None).expose(),
                )]));
            }
            let identity = generator.identity(
                owner,
                component,
                found.and_then(|it| secret::tls(it, secret::AGENT_FILES)),
            )?;
            data.extend(secret::tls_data(&identity, secret::AGENT_FILES));
            Ok(data)
        });
    }
}

/// What a Secret of the user's holds. It may name another user, such as a rotation user, in the account's place.
fn login<'a>(
    found: &'a Secret,
    account: &'a AccountSpec,
    spec: &ComponentSpec,
    observed: &Observed,
) -> Result<(&'a str, Password), Blocker> {
    let user = secret::text(found, secret::USERNAME).unwrap_or(&account.name);
    let rules = observed.catalogue.definition_of(spec).and_then(|it| it.users.as_ref());
    let is_free = spec.accounts.iter().all(|it| it.name != user)
        && rules.is_some_and(|it| it.reservation(user).is_none() && user.len() <= it.longest_user);
    if user != account.name && !is_free {
        let why = format!(
            "its username {user:?} is too long, reserved or another account's; set it to {:?}",
            account.name
        );
        return Err(Blocker::new(Code::SecretMissing, format!("Secret/{}", account.secret), why));
    }
    Ok((user, supplied(&SecretKey { name: account.secret.clone(), key: secret::PASSWORD.into() }, observed)?))
}

pub struct Secrets<'a> {
    component: &'a str,
    spec: &'a ComponentSpec,
    observed: &'a Observed<'a>,
    plan: &'a mut Plan,
    all_exist: bool,
}

pub fn supplied(source: &SecretKey, observed: &Observed) -> Result<Password, Blocker> {
    let found = observed.source(&source.name);
    found.and_then(|found| secret::password(found, &source.key)).ok_or_else(|| {
        let why = found.map_or("the manifest needs it, and it does not exist".to_owned(), |_| {
            format!("its key {:?} is missing, empty or not text", source.key)
        });
        Blocker::new(Code::SecretMissing, format!("Secret/{}", source.name), why)
    })
}

impl<'a> Secrets<'a> {
    pub fn new(
        component: &'a str,
        spec: &'a ComponentSpec,
        observed: &'a Observed<'a>,
        plan: &'a mut Plan,
    ) -> Self {
        Self { component, spec, observed, plan, all_exist: true }
    }

    fn miss(&mut self, blocker: Blocker) {
        self.all_exist = false;
        self.plan.blockers.push(blocker);
    }

    fn find(&self, name: &str) -> Option<&'a Secret> {
        self.observed.secret(name)
    }

    fn is_ours(&self, name: &str) -> bool {
        self.find(name).is_some_and(|it| ownership(&it.metadata, &self.observed.owner) == Ownership::Ours)
    }

    /// `contents` gives the entries that the Secret must have, from what it has now.
    pub fn converge(&mut self, name: &str, contents: impl FnOnce(Option<&Secret>) -> Result<Data, String>) {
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

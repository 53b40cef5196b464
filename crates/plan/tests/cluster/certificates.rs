//! The cluster planner, with real certificates and members that load them when the test says so.

use std::sync::Arc;

use ballast_api::{Catalogue, MemberStatus, SecretKey, TlsSource, kubeblocks};
use ballast_model::{Code, Tls, pod};
use ballast_pki::{Authority, Certificate, anchor};
use ballast_plan::{
    Action, Change, Object,
    cluster::{self, Observed},
};
use ballast_render::secret;
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, core::ObjectMeta};
use serde_json::json;

use super::{Fixed, nothing};

const EXAMPLE: &str = include_str!("../../../../examples/postgresql-pooled.yaml");
const YEAR: SignedDuration = SignedDuration::from_hours(8760);
const DATABASE: usize = 0;
const POOLER: usize = 1;

/// With where the user's own certificate is, if there is one.
struct World<'a>(Observed<'a>, Option<TlsSource>);

impl<'a> World<'a> {
    fn new(catalogue: &'a Catalogue) -> Self {
        let mut world = Self(nothing("shop", catalogue), None);
        world.settle();
        world.0.components.sort_by_key(|it| it.name_any());
        [DATABASE, POOLER].into_iter().for_each(|it| world.load(it));
        world
    }

    fn settle(&mut self) -> Vec<Code> {
        let manifest = serde_saphyr::from_str(EXAMPLE).unwrap();
        let mut lowered = kubeblocks::lower(&manifest, self.0.catalogue, &Default::default());
        let specs = lowered.blueprint.iter_mut().flat_map(|it| it.components.values_mut());
        specs.flat_map(|it| &mut it.tls).for_each(|it| it.source.clone_from(&self.1));
        for _ in 0..10 {
            let plan = cluster::plan(&lowered, &self.0, &mut Fixed("agents"));
            if plan.actions.is_empty() {
                return plan.blockers.iter().map(|it| it.code).collect();
            }
            for action in plan.actions {
                match action {
                    Action::Create(Object::Secret(it)) => self.0.secrets.push(it.into()),
                    Action::Create(Object::Component(it)) => self.0.components.push(it.into()),
                    Action::Patch(target, Change::SecretData(data)) => {
                        let found =
                            self.0.secrets.iter_mut().find(|it| it.name_any() == target.name).unwrap();
                        Arc::make_mut(found).data.get_or_insert_default().extend(data);
                    }
                    Action::Replace(Object::Component(it)) => {
                        let name = it.name_any();
                        *self.0.components.iter_mut().find(|found| found.name_any() == name).unwrap() =
                            it.into()
                    }
                    other => panic!("{other}"),
                }
            }
        }
        panic!("it never rests");
    }

    fn held(&self, component: usize) -> Tls {
        let name = secret::agent_secret_name(&self.0.components[component].name_any());
        secret::tls(self.0.secrets.iter().find(|it| it.name_any() == name).unwrap(), pod::SERVER_FILES)
            .unwrap()
    }

    fn member(&mut self, component: usize) -> &mut MemberStatus {
        let status = Arc::make_mut(&mut self.0.components[component]).status.get_or_insert_default();
        status.members.resize(1, serde_json::from_value(json!({"name": "member", "hasTls": true})).unwrap());
        &mut status.members[0]
    }

    fn supply(&mut self, own: &Tls) {
        let metadata = ObjectMeta { name: Some("own".into()), ..Default::default() };
        self.0.sources = vec![Secret {
            metadata,
            data: Some(secret::tls_data(own, ["ca", "cert", "key"])),
            ..Default::default()
        }];
    }

    fn load(&mut self, component: usize) {
        self.member(component).tls = Some(self.held(component).digests());
    }

    fn accepts(&self, truster: &Tls, served: &Tls) -> bool {
        let (chain, trusted) = (parsed(&served.certificate), parsed(&truster.authorities));
        chain[0].is_valid_at(self.0.now)
            && anchor(&chain, &trusted).is_some_and(|it| it.is_valid_at(self.0.now))
    }

    /// To the day before the authority is due, with certificates that are far from it.
    fn age(&mut self) {
        self.0.now += YEAR * 5 - SignedDuration::from_hours(24);
        self.settle();
        [DATABASE, POOLER].into_iter().for_each(|it| self.load(it));
        self.0.now += SignedDuration::from_hours(48);
    }
}

fn at(key: &str) -> SecretKey {
    SecretKey { name: "own".into(), key: key.into() }
}

fn parsed(text: &str) -> Vec<Certificate> {
    Certificate::parse_all(text).unwrap()
}

#[test]
fn a_certificate_is_renewed_halfway_under_the_same_authority() {
    let catalogue = ballast_api::catalogue();
    let mut world = World::new(&catalogue);
    let first = world.held(DATABASE);
    assert!(parsed(&first.certificate)[0].covers("shop-postgresql-postgresql.shop.svc.cluster.local"));
    assert!(parsed(&world.held(POOLER).certificate)[0].covers("shop-postgresql-postgresql.shop.svc"));
    world.0.now += YEAR / 3;
    assert!(world.settle().is_empty() && world.held(DATABASE) == first);
    world.0.now += YEAR / 3;
    assert!(world.settle().is_empty());
    assert!(world.held(DATABASE) != first && world.held(DATABASE).authorities == first.authorities);
}

#[test]
fn each_step_to_a_new_authority_waits_for_every_component() {
    let catalogue = ballast_api::catalogue();
    let mut world = World::new(&catalogue);
    world.age();
    let old = world.held(DATABASE);
    // Certificates change after the second load, and the old authority goes after the fourth.
    for (loader, is_reissued, authorities) in
        [(DATABASE, false, 2), (POOLER, true, 2), (POOLER, true, 2), (DATABASE, true, 1)]
    {
        assert_eq!(world.settle(), [Code::CertificateRenewing]);
        let before = world.held(POOLER);
        world.load(loader);
        world.settle();
        let held = world.held(DATABASE);
        assert_eq!(
            (held.certificate != old.certificate, parsed(&held.authorities).len()),
            (is_reissued, authorities)
        );
        assert!(world.accepts(&before, &held));
    }
    assert!(world.settle().is_empty());
}

#[test]
fn a_member_that_is_down_keeps_the_old_authority_trusted_and_holds_up_no_certificate() {
    let catalogue = ballast_api::catalogue();
    let mut world = World::new(&catalogue);
    world.age();
    let old = world.held(POOLER);
    world.member(POOLER).tls = None;
    for _ in 0..3 {
        assert_eq!(world.settle(), [Code::CertificateRenewing]);
        world.load(DATABASE);
    }
    let held = world.held(DATABASE);
    assert!(world.held(POOLER).certificate != old.certificate);
    assert!(world.accepts(&held, &old) && world.accepts(&old, &held));
}

#[test]
fn a_cluster_that_slept_past_every_expiry_gets_what_works_at_once() {
    let catalogue = ballast_api::catalogue();
    let mut world = World::new(&catalogue);
    [DATABASE, POOLER].into_iter().for_each(|it| world.member(it).tls = None);
    world.0.now += YEAR * 11;
    assert!(world.settle().is_empty());
    assert!(world.accepts(&world.held(POOLER), &world.held(DATABASE)));
}

#[test]
fn members_stop_checking_before_they_are_shown_a_certificate_with_no_authority() {
    let catalogue = ballast_api::catalogue();
    let mut world = World::new(&catalogue);
    let (old, now) = (world.held(DATABASE), world.0.now);
    let key = || ballast_pki::fresh_key().unwrap();
    let own = Authority::create(key(), now, YEAR).unwrap().issue(&["shop".into()], key(), now, YEAR).unwrap();
    world.supply(&own);
    let mut step = |authorities: Option<SecretKey>| {
        world.1 = Some(TlsSource { certificate: at("cert"), key: at("key"), authorities });
        world.settle();
        [DATABASE, POOLER].into_iter().for_each(|it| world.load(it));
        let held = world.held(DATABASE);
        (held.certificate, held.authorities)
    };
    assert_eq!(step(None), (old.certificate, String::new()));
    assert_eq!(step(None), (own.certificate.clone(), String::new()));
    assert_eq!(step(Some(at("ca"))), (own.certificate, own.authorities));
}

#[test]
fn an_intermediate_authority_without_its_root_is_refused() {
    let catalogue = ballast_api::catalogue();
    let mut world = World::new(&catalogue);
    let (old, now, key) = (world.held(DATABASE), world.0.now, || ballast_pki::fresh_key().unwrap());
    let successor = Authority::create(key(), now, YEAR).unwrap().successor(key(), now, YEAR).unwrap();
    let mut own = successor.issue(&["shop".into()], key(), now, YEAR).unwrap();
    // After the leaf comes the successor's key, as its predecessor signed it.
    own.authorities = ballast_pki::bundle(&parsed(&own.certificate)[1..]);
    world.supply(&own);
    world.1 = Some(TlsSource { certificate: at("cert"), key: at("key"), authorities: Some(at("ca")) });
    assert!(world.settle().contains(&Code::CertificateInvalid));
    assert!(world.held(DATABASE) == old);
}

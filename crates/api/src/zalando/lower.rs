//! From a `postgresql` to a blueprint.

use std::collections::BTreeMap;

use ballast_model::{Definition, Release, Version};
use kube::ResourceExt;

use super::{
    Configuration, Postgresql, PostgresqlSpec, fields,
    names::{self, SecretNames},
    origin, pod, provisions, rotation, services, settings, volumes,
};
use crate::{
    Blueprint, BootstrapSpec, Catalogue, ClaimTemplate, ComponentSpec, Disposal, Existing, Lowered, Naming,
    PoolerSpec, Retention, Rollout, SecretKey, ServicePort, TlsSource, TlsSpec, json_bytes,
    kubeblocks::{check_replicas, is_dns_label, label_objection, text, users_own},
    labels::{self, Labels},
    lowering::{
        claims,
        extensions::{self, Supply},
        findings::{Findings, choices},
        import,
        limits::{self, Part},
        pooler::PoolerInputs,
        requests,
        upgrade::{self, Wanted},
        versions,
    },
};
use crate::{
    Opaque,
    dataprotection::{DesiredBackups, desired::RestoreInputs},
};

const VERSION_FIELD: &str = "spec.postgresql.version";

/// `existing` is by the name of the Component.
pub fn lower(cluster: &Postgresql, catalogue: &Catalogue, existing: &BTreeMap<String, Existing>) -> Lowered {
    let (mut findings, name) = (Findings::default(), cluster.name_any());
    let requests = requests::requests(cluster.annotations(), &mut findings);
    fields::sort_out(&cluster.spec, &mut findings);
    let spec = catalogue.zalando.complete(&cluster.spec, &mut findings);
    let cluster = &Postgresql { metadata: cluster.metadata.clone(), spec, status: None };
    let fate = fate(cluster.annotations(), &mut findings);
    let mut blueprint =
        blueprint(cluster, catalogue, &existing.get(&name).cloned().unwrap_or_default(), &mut findings);
    if let Some(blueprint) = &mut blueprint {
        requests::check_addressees(&requests, blueprint, &mut findings);
        blueprint.ask(&requests);
        let restore_inputs = RestoreInputs {
            namespace: cluster.metadata.namespace.as_deref(),
            annotations: cluster.annotations(),
            restore: &Opaque::default(),
        };
        restore_inputs.lower(blueprint, catalogue, &mut findings);
        limits::check(blueprint, |_, part| field_of(&cluster.spec, part).into(), &mut findings);
    }
    let components = [names::pooler(&name, false), names::pooler(&name, true), name];
    Lowered {
        backups: DesiredBackups {
            settings: super::backups::settings(&cluster.spec, &mut findings),
            wipes: false,
        },
        is_read_whole: blueprint.is_some(),
        blueprint: blueprint.filter(|_| !findings.has_refusal()),
        disposal: Disposal::Allowed(components.map(|component| (component, fate)).into()),
        requests,
        findings: findings.into_blockers(),
    }
}

fn field_of(written: &PostgresqlSpec, part: Part) -> &'static str {
    let access = written.patroni.as_ref().map(|it| &it.pg_hba);
    let parameters = written.postgresql.as_ref().map(|it| &it.parameters);
    match part {
        Part::Parameters if json_bytes(&access) > json_bytes(&parameters) => "spec.patroni.pg_hba",
        Part::Parameters => "spec.postgresql.parameters",
        // These declare users as well.
        Part::Users | Part::Databases
            if json_bytes(&written.prepared_databases)
                > json_bytes(&(&written.users, &written.databases)) =>
        {
            "spec.preparedDatabases"
        }
        Part::Users => "spec.users",
        Part::Databases => "spec.databases",
        Part::Slots => "spec.patroni.slots",
        Part::Origin if written.patroni.as_ref().is_some_and(|it| it.initdb.is_some()) => {
            "spec.patroni.initdb"
        }
        Part::Origin if written.import.is_some() => "spec.import",
        Part::Origin => "spec.standby",
        Part::Members => "spec.numberOfInstances",
        Part::Pooler => "spec.connectionPooler",
        Part::Whole => "spec",
    }
}

fn fate(annotations: &Labels, findings: &mut Findings) -> Retention {
    match annotations.get(labels::WHEN_DELETED).map_or("Delete", |it| it.trim()) {
        "Delete" => Retention::Delete,
        "Retain" => Retention::Retain,
        other => {
            findings.refuse(
                requests::path(labels::WHEN_DELETED),
                format!("{other:?} is no policy; choose from: Delete, Retain"),
            );
            Retention::Retain
        }
    }
}

fn blueprint(
    cluster: &Postgresql,
    catalogue: &Catalogue,
    existing: &Existing,
    findings: &mut Findings,
) -> Option<Blueprint> {
    let name = &cluster.name_any();
    let mut database = database(cluster, catalogue, existing, findings)?;
    let mut blueprint = Blueprint::default();
    for is_for_replicas in services::poolers(&cluster.spec) {
        let pooler = pooler(cluster, &database, is_for_replicas, catalogue, findings)?;
        if !is_for_replicas {
            database.pooled_at =
                Some(ServicePort { service: names::pooler(name, false), port: services::PORT });
        }
        database.links.push(names::pooler(name, is_for_replicas));
        blueprint.components.insert(names::pooler(name, is_for_replicas), pooler);
    }
    blueprint.components.insert(name.clone(), database);
    Some(blueprint)
}

fn database(
    cluster: &Postgresql,
    catalogue: &Catalogue,
    existing: &Existing,
    findings: &mut Findings,
) -> Option<ComponentSpec> {
    let (name, written, definition) =
        (&cluster.name_any(), &cluster.spec, catalogue.definition(names::DEFINITION)?);
    let configuration = &catalogue.zalando;
    let secrets = &SecretNames::new(name, configuration, existing);
    let timing = requests::timing(cluster.annotations(), findings);
    let replicas =
        written.number_of_instances.or_else(|| findings.give_up("spec.numberOfInstances", "it is required"));
    let (release, claim, naming) = (
        release(written, definition, existing, findings),
        claim(written, definition, findings),
        naming(cluster, configuration, findings),
    );
    volumes::check_sub_path(written, existing, findings);
    let release = &release?;
    let mut spec = ComponentSpec::new("postgresql".into(), definition, release, replicas?, naming, claim?);
    spec.pod = pod::lower(name, secrets, written, configuration, definition, findings);
    let spilo = spilo_image(written, existing, findings);
    let supply =
        spilo.as_ref().map_or(Supply::of(&spec, (definition, release), catalogue), |_| Supply::Spilo);
    spec.pod.image = spilo.or(spec.pod.image);
    let (parameters, first) = settings::parameters(written, definition, supply, findings);
    let (origin, source_password) = origin::lower(name, secrets, written, existing, findings);
    let move_in = requests::move_in(cluster.annotations(), findings);
    let restore = super::backups::timed_clone(written, findings);
    spec.bootstrap = BootstrapSpec { origin, source_password, parameters: first, move_in, restore };
    import::lower(
        "spec.import",
        written.import.as_ref(),
        (definition, Some(existing)),
        &mut spec.bootstrap,
        findings,
    );
    (spec.parameters, spec.durability) = (parameters, settings::durability(written, findings));
    (spec.suspect_after_ms, spec.when_scaled) = (timing.suspect_after_ms, Retention::Retain);
    spec.rollout = Rollout { windows: settings::windows(written, findings), ..Rollout::default() };
    spec.services = services::of_database(name, written, configuration, findings);
    provisions::declare(name, secrets, written, definition, &mut spec, findings);
    rotation::lower(written, &configuration.rotation, definition.users.as_ref()?, &mut spec, findings);
    if configuration.has_cross_namespace_secrets {
        provisions::deliver_by_name(written, &mut spec.accounts, findings);
    }
    let fields = extensions::Fields { component: "spec", parameters: "spec.postgresql.parameters" };
    extensions::lower(fields, &[], supply, Some(existing), &mut spec, findings);
    if supply == Supply::Spilo {
        spec.pod.extensions.libraries.splice(..0, settings::spilos_libraries(written));
    }
    let secrets = vec![format!("{name}-tls-certs")];
    spec.set_tls(Some(TlsSpec {
        scope: ballast_model::TlsScope::All,
        source: tls_source(written, findings),
        lifetimes: timing.lifetimes,
        secrets,
        publishes_key: false,
    }));
    let wanted = Wanted { definition, release, strategy: written.upgrade_strategy.unwrap_or_default() };
    upgrade::hold_back(VERSION_FIELD, &mut spec, wanted, (existing, catalogue), findings);
    provisions::synchronize_slots(&mut spec);
    if spec.held_version().is_some_and(|it| it.major() != spec.version.major())
        && configuration.forbids_major_upgrades
    {
        findings.refuse(
            VERSION_FIELD,
            format!("major_version_upgrade_mode is off; set it back to {}", spec.version),
        );
    }
    findings.respell("spec.replicas", "spec.numberOfInstances");
    check_replicas("spec", &spec, definition, findings);
    Some(spec)
}

/// The first release ignored `dockerImage`. Data that has run without it does not change its C library unasked.
fn spilo_image(written: &PostgresqlSpec, existing: &Existing, findings: &mut Findings) -> Option<String> {
    let image =
        written.docker_image.as_scalar().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())?;
    let is_named_twice = text(&written.image) == Some(&image);
    let runs_it_plainly =
        existing.has_own_image && existing.parameters.as_ref().is_some_and(|it| !settings::runs_spilo(it));
    let why = match text(&written.image) {
        // Spilo's libraries would restart it.
        _ if is_named_twice && runs_it_plainly => return None,
        _ if is_named_twice => return Some(image),
        Some(_) => "image takes its place",
        None if existing.data.is_some() && !existing.has_own_image => {
            "the data has run on the upstream image; to change to this one and its C library, set image to it as well"
        }
        None => return Some(image),
    };
    findings.ignore("spec.dockerImage", why);
    None
}

fn naming(cluster: &Postgresql, configuration: &Configuration, findings: &mut Findings) -> Naming {
    let (name, written, rules) = (&cluster.name_any(), &cluster.spec, &configuration.labels);
    if !is_dns_label(name) || !is_dns_label(&format!("{name}-repl")) {
        let why = "use at most 58 lower-case letters, digits and '-', starting with a letter and not ending with '-'";
        findings.refuse("metadata.name", format!("{name:?} cannot be a Service's name: {why}"));
    }
    let team = text(&written.team_id).unwrap_or_default();
    if let Some(why) = label_objection(team) {
        findings.refuse("spec.teamId", why);
    }
    let inherited = |all: &Labels, keys: &[String]| -> Labels {
        // Ballast's own keys, and the role's, would mean something else on a pod or a claim.
        let keys = keys.iter().filter(|key| !key.starts_with(labels::PREFIX) && **key != rules.role_label);
        keys.filter_map(|key| Some((key.clone(), all.get(key)?.clone()))).collect()
    };
    let mut labels = rules.common.clone();
    labels.extend(names::pairs([(&rules.name_label, name), ("team", team)]));
    labels.extend(inherited(cluster.labels(), &rules.inherited_labels));
    Naming {
        labels,
        annotations: inherited(cluster.annotations(), &rules.inherited_annotations),
        pod_annotations: users_own("spec.podAnnotations", &written.pod_annotations, findings),
        ..names::naming(name, rules.role_label.clone())
    }
}

/// A manifest names only the major version. The minor one stays as it is, unless the manifest spells that out too.
fn release(
    written: &PostgresqlSpec,
    definition: &Definition,
    existing: &Existing,
    findings: &mut Findings,
) -> Option<Release> {
    let typed = written.postgresql.as_ref().and_then(|it| it.version.as_scalar()).unwrap_or_default();
    let prefix = typed.trim().parse::<Version>().ok();
    let candidates = versions::candidates(definition, prefix.as_ref(), existing).into_iter();
    let offered =
        candidates.filter(|it| prefix.as_ref().is_some_and(|prefix| it.version.starts_with(prefix)));
    let Some(chosen) = offered.max_by_key(|it| versions::rank(it, existing)) else {
        let majors = choices(definition.releases.iter().filter_map(|it| it.version.parts().first()));
        return findings.give_up(VERSION_FIELD, format!("{typed:?} is not offered; choose from: {majors}"));
    };
    versions::note_end_of_life(VERSION_FIELD, &chosen, findings);
    let running = existing.data.as_ref().and_then(|it| ballast_engines::release(definition, it));
    let wanted =
        Wanted { definition, release: &chosen, strategy: written.upgrade_strategy.unwrap_or_default() };
    match running.and_then(|running| wanted.objection(&running)) {
        Some(why) => findings.give_up(VERSION_FIELD, why),
        None => Some(chosen),
    }
}

fn claim(
    written: &PostgresqlSpec,
    definition: &Definition,
    findings: &mut Findings,
) -> Option<ClaimTemplate> {
    let volume = written.volume.clone().unwrap_or_default();
    let size = claims::size("spec.volume.size", volume.size, definition.min_storage_bytes, findings)?;
    Some(ClaimTemplate {
        storage_class_name: text(&volume.storage_class).map(str::to_owned),
        limit: claims::limit("spec.volume.sizeLimit", volume.size_limit, &size, findings),
        selector: claims::selector("spec.volume.selector", &volume.selector, findings),
        sub_path: volumes::sub_path(written),
        ..ClaimTemplate::new(&definition.data_volume, size)
    })
}

fn tls_source(written: &PostgresqlSpec, findings: &mut Findings) -> Option<TlsSource> {
    let files = written.tls.as_ref()?;
    let name = text(&files.secret_name)?;
    let mut key = |field: &str, secret: &str, key: &str| {
        if key.contains('/') {
            findings.refuse(format!("spec.tls.{field}"), "name a key of the Secret, not a path");
        }
        SecretKey { name: secret.into(), key: key.into() }
    };
    Some(TlsSource {
        certificate: key("certificateFile", name, text(&files.certificate_file).unwrap_or("tls.crt")),
        key: key("privateKeyFile", name, text(&files.private_key_file).unwrap_or("tls.key")),
        authorities: text(&files.ca_file)
            .map(|file| key("caFile", text(&files.ca_secret_name).unwrap_or(name), file)),
    })
}

fn pooler(
    cluster: &Postgresql,
    database: &ComponentSpec,
    is_for_replicas: bool,
    catalogue: &Catalogue,
    findings: &mut Findings,
) -> Option<ComponentSpec> {
    let (of, written) = (cluster.name_any(), &cluster.spec);
    let name = &names::pooler(&of, is_for_replicas);
    let mut labels = database.naming.labels.clone();
    let role = (database.naming.role_label.as_str(), names::role(is_for_replicas));
    labels.extend(names::pairs([("application", "db-connection-pooler"), ("connection-pooler", name), role]));
    let naming = Naming {
        labels,
        annotations: database.naming.annotations.clone(),
        pod_annotations: database.naming.pod_annotations.clone(),
        // Its `spilo-role` says where it leads, and no member's role may change that.
        ..names::naming(name, format!("{}role", labels::PREFIX))
    };
    let inputs = PoolerInputs {
        path: "spec.connectionPooler",
        name,
        short_name: name.strip_prefix(&format!("{of}-"))?.to_owned(),
        naming,
        service: services::of_pooler(name, written, is_for_replicas, catalogue, findings)?,
        role: PoolerSpec { through: is_for_replicas.then(|| format!("{of}-repl")), also_at: None, of },
        requires_tls: true,
        secrets: Vec::new(),
    };
    written.connection_pooler.clone().unwrap_or_default().pooler.lower(inputs, database, catalogue, findings)
}

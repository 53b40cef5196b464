//! Where the manifest that a Backup carries does not describe the data: during a major upgrade, and after claims have grown.

use ballast_model::Engine;
use serde_json::{Map, Value};

use super::BackupRecord;
use crate::{Opaque, Quantity};

type Fields = Map<String, Value>;

const IMAGE_FIELDS: [&str; 2] = ["image", "dockerImage"];

/// `spec` is of either dialect.
pub fn apply(spec: &mut Value, record: &BackupRecord) {
    let (legacy_version, scratch) = (spec["clusterVersionRef"].clone(), &record.scratch);
    let Some(own) = own_fields(spec, &record.entry) else { return };
    grow(own, &scratch.claim.name, &scratch.claim.size);
    if let Some(series) = series_of(record).filter(|it| asks_for_another(own, &legacy_version, it)) {
        set_back(own, &series, scratch.image.as_deref());
        spec.as_object_mut().into_iter().for_each(|it| drop(it.remove("clusterVersionRef")));
    }
}

fn own_fields<'a>(spec: &'a mut Value, entry: &str) -> Option<&'a mut Fields> {
    let position = spec["componentSpecs"].as_array().map(|all| all.iter().position(|it| it["name"] == entry));
    match position {
        Some(position) => spec["componentSpecs"][position?].as_object_mut(),
        None => spec.as_object_mut(),
    }
}

/// Such as `postgresql-14` or `mysql-8.0`, if the engine can be upgraded to another.
fn series_of(record: &BackupRecord) -> Option<String> {
    let mut definitions = ballast_engines::definitions().into_iter();
    let definition = definitions
        .find(|it| it.name == record.definition && matches!(it.engine, Engine::Postgresql | Engine::Mysql))?;
    Some(ballast_engines::release(&definition, &record.version)?.series)
}

/// In a version, or in a name such as `postgresql-14.8.0`.
fn numbers_in(text: &str) -> Option<Vec<u32>> {
    text.split('-').find_map(|it| it.split('.').map(|it| it.parse().ok()).collect())
}

fn numbers_of(field: &Value) -> Option<Vec<u32>> {
    numbers_in(&Opaque(field.clone()).as_scalar()?)
}

fn asks_for_another(own: &Fields, legacy_version: &Value, series: &str) -> bool {
    let of_zalando = own.get("postgresql").and_then(|it| it.get("version"));
    let fields = [own.get("serviceVersion"), of_zalando, Some(legacy_version), own.get("componentDef")];
    let has = numbers_in(series).unwrap_or_default();
    fields
        .into_iter()
        .flatten()
        .filter_map(numbers_of)
        .any(|asked| asked.iter().zip(&has).any(|(a, b)| a != b))
}

/// The caller sets `serviceVersion`.
fn set_back(own: &mut Fields, series: &str, image: Option<&str>) {
    if let Some(name) = own.get_mut("componentDef").filter(|it| numbers_of(it).is_some()) {
        *name = series.into();
    }
    if let Some(version) = own.get_mut("postgresql").and_then(|it| it.get_mut("version")) {
        *version = series.rsplit('-').next().into();
    }
    let field = IMAGE_FIELDS.into_iter().find(|it| own.contains_key(*it)).unwrap_or(IMAGE_FIELDS[0]);
    own.retain(|name, _| !IMAGE_FIELDS.contains(&name.as_str()));
    own.extend(image.map(|it| (field.to_owned(), it.into())));
}

/// A copy that began at the manifest's size might not hold the data.
fn grow(own: &mut Fields, claim: &str, size: &Quantity) -> Option<()> {
    let (fields, request, limit) = match own.contains_key("volume") {
        true => (own.get_mut("volume")?, "/size", "/sizeLimit"),
        false => (
            own.get_mut("volumeClaimTemplates")?.as_array_mut()?.iter_mut().find(|it| it["name"] == claim)?,
            "/spec/resources/requests/storage",
            "/spec/resources/limits/storage",
        ),
    };
    let limit = Quantity::from(Opaque(fields.pointer(limit)?.clone()).as_scalar()?.as_str());
    *fields.pointer_mut(request)? =
        if size.bytes() < limit.bytes() { size } else { &limit }.to_string().into();
    Some(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn edited(mut fields: Value, edit: impl FnOnce(&mut Fields)) -> Value {
        edit(fields.as_object_mut().unwrap());
        fields
    }

    #[test]
    fn only_a_manifest_that_asks_for_another_major_is_set_back() {
        let asks =
            |own: Value, legacy: Value| asks_for_another(own.as_object().unwrap(), &legacy, "postgresql-14");
        assert!(asks(json!({"postgresql": {"version": 17}}), Value::Null));
        assert!(asks(json!({}), json!("postgresql-16.4.0")));
        assert!(!asks(
            json!({"serviceVersion": "14.8.0", "componentDef": "postgresql-14-1.0.0"}),
            Value::Null
        ));
        assert!(!asks(json!({"componentDef": "postgresql", "image": "own"}), Value::Null));
    }

    #[test]
    fn the_image_is_the_one_that_the_data_ran_on() {
        let own = json!({"componentDef": "postgresql-17-1.0.0", "image": "own:17"});
        assert_eq!(
            edited(own, |it| set_back(it, "postgresql-14", None)),
            json!({"componentDef": "postgresql-14"})
        );
        let own = json!({"postgresql": {"version": "17"}, "dockerImage": "spilo-17"});
        assert_eq!(
            edited(own, |it| set_back(it, "postgresql-14", Some("spilo-14"))),
            json!({"postgresql": {"version": "14"}, "dockerImage": "spilo-14"})
        );
    }

    #[test]
    fn a_copy_starts_at_the_grown_size_within_the_limit() {
        let size = |volume: Value| {
            edited(json!({"volume": volume}), |it| _ = grow(it, "pgdata", &"70Gi".into()))["volume"]["size"]
                .take()
        };
        assert_eq!(size(json!({"size": "20Gi", "sizeLimit": "200Gi"})), "70Gi");
        assert_eq!(size(json!({"size": "20Gi", "sizeLimit": "60Gi"})), "60Gi");
        assert_eq!(size(json!({"size": "20Gi"})), "20Gi");
    }
}

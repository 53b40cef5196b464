//! PostgreSQL with pgvector in its image, as people build their own.

use anyhow::Result;

use super::{
    Store, base, catalog,
    conda::Environment,
    layer::Layer,
    oci::{self, HOST_ARCHITECTURE},
    registry,
};
use crate::tools::Package;

/// Each major, with its version of pgvector.
const VERSIONS: [(&str, &str); 2] = [("16", "0.7.4"), ("17", "0.8.1")];

pub fn name(major: &str) -> String {
    format!("{}/pgvector:{major}", registry::HOST)
}

pub fn publish() -> Result<()> {
    let store = Store::cached();
    for (major, version) in VERSIONS {
        let postgresql = catalog::find("postgresql", major)?;
        let mut layers = postgresql.layers(&store, &base::debian_layer(&store)?)?;
        layers.push(store.remember(&[major, include_str!("pgvector.rs")].concat(), || {
            let (pgvector, mut layer) = (Package::new("pgvector", version), Layer::new(&store)?);
            let environment =
                Environment::create(postgresql.package, &[pgvector], &format!("usr/lib/postgresql/{major}"))?;
            environment.copy_into(&mut layer, &[pgvector.name], |_| true)?;
            layer.finish()
        })?);
        registry::tag(
            &name(major),
            &oci::assemble(&store, HOST_ARCHITECTURE, &layers, &postgresql.runtime())?,
        )?;
    }
    Ok(())
}

//! An image with two majors of PostgreSQL, for running `pg_upgrade` by hand.

use anyhow::Result;

use super::{
    Store, base, catalog,
    oci::{self, HOST_ARCHITECTURE},
    registry,
};

pub const MAJORS: [&str; 2] = ["16", "17"];

pub fn name() -> String {
    format!("{}/postgres:{}", registry::HOST, MAJORS.join("-and-"))
}

pub fn publish() -> Result<()> {
    let (store, [old, new]) = (Store::cached(), MAJORS.map(|it| catalog::find("postgresql", it)));
    let (old, new) = (old?, new?);
    let mut layers = old.layers(&store, &base::debian_layer(&store)?)?;
    layers.push(new.software_layer(&store)?);
    registry::tag(&name(), &oci::assemble(&store, HOST_ARCHITECTURE, &layers, &old.runtime())?)
}

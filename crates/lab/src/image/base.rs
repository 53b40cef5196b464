//! The layers that no engine owns: Debian, and the program that holds a pod's namespaces open.

use anyhow::Result;

use super::layer::Layer;
use super::{Digest, Store};
use crate::debian;
use crate::shell::{Run, progress, system};

pub const SUITE: &str = "bookworm";

/// As slim as Debian's own slim image, plus what the upstream database images add to it.
const OPTIONS: [&str; 11] = [
    "--variant=essential",
    "--format=tar",
    "--include=libnss-wrapper,locales,mawk,tzdata",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-exclude=/usr/share/info/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    r#"--customize-hook=chroot "$1" localedef -i en_US -f UTF-8 en_US.UTF-8"#,
    r#"--customize-hook=cd "$1" && rm -rf usr/share/i18n usr/share/doc/* usr/share/man/* usr/share/locale/*/"#,
    r#"--customize-hook=rm -f "$1/etc/resolv.conf" "$1/etc/hostname""#,
    SUITE,
];

pub fn debian_layer(store: &Store) -> Result<Digest> {
    store.remember(&OPTIONS.join(" "), || {
        progress(format_args!("Building the Debian {SUITE} base image"));
        let draft = store.draft()?;
        // In its own mount namespace, so that an interrupted build leaves no mount behind.
        system("unshare").args(["--mount", "mmdebstrap"]).args(OPTIONS).arg(draft.path()).run()?;
        store.add(draft)
    })
}

pub fn pause_layer(store: &Store) -> Result<Digest> {
    let mut layer = Layer::new(store)?;
    layer.copy("pause", &debian::runtime().join("usr/bin/catatonit").canonicalize()?)?;
    layer.finish()
}

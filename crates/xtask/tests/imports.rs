#![cfg(test)]
//! No source files of the core import each other in a cycle, so each can be read knowing only those below it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use syn::{Item, UseTree, visit::Visit};

/// From the crate's root.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each `use` binds, and the path as it is written.
    bindings: BTreeMap<String, Name>,
    /// Every other path in the file.
    paths: Vec<Name>,
}

impl Module {
    fn bind(&mut self, mut prefix: Name, tree: &UseTree) {
        match tree {
            UseTree::Path(path) => self.bind([prefix, vec![path.ident.to_string()]].concat(), &path.tree),
            UseTree::Group(group) => group.items.iter().for_each(|it| self.bind(prefix.clone(), it)),
            UseTree::Name(syn::UseName { ident }) | UseTree::Rename(syn::UseRename { ident, .. }) => {
                prefix.extend((ident != "self").then(|| ident.to_string()));
                self.bindings.insert(prefix.last().unwrap().clone(), prefix);
            }
            // Only an enum's variants are imported this way, and the enum is named elsewhere in the file.
            UseTree::Glob(_) => assert!(
                prefix.last().unwrap().starts_with(char::is_uppercase),
                "a glob hides what {prefix:?} imports"
            ),
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.bind(Vec::new(), &item.tree);
    }

    /// Only unit tests are in inline modules.
    fn visit_item_mod(&mut self, _: &syn::ItemMod) {}

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        syn::visit::visit_path(self, path);
    }
}

#[derive(Default)]
struct Crate(BTreeMap<Name, Module>);

impl Crate {
    fn read(&mut self, file: &Path, folder: &Path, name: Name) {
        let (syntax, mut module) =
            (syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap(), Module::default());
        module.visit_file(&syntax);
        for item in &syntax.items {
            if let Item::Mod(child) = item
                && child.content.is_none()
            {
                let folder = folder.join(child.ident.to_string());
                let file =
                    [folder.with_extension("rs"), folder.join("mod.rs")].into_iter().find(|it| it.exists());
                self.read(&file.unwrap(), &folder, [name.clone(), vec![child.ident.to_string()]].concat());
            }
        }
        self.0.insert(name, module);
    }

    /// The module that defines what `path` names in the module `from`. Nothing, if the path names a module or leads out
    /// of the crate.
    fn definer(&self, from: &[String], path: &[String]) -> Option<Name> {
        let (first, rest) = path.split_first()?;
        let child = [from, &path[..1]].concat();
        let binding = self.0[from].bindings.get(first).filter(|it| it[..] != path[..1]);
        match first.as_str() {
            "crate" => self.definer(&[], rest),
            "super" => self.definer(&from[..from.len() - 1], rest),
            "self" => self.definer(from, rest),
            // A function can have the name of its module.
            _ if self.0.contains_key(&child) && (!rest.is_empty() || binding.is_none()) => {
                self.definer(&child, rest)
            }
            _ => match binding {
                Some(target) if self.is_inside(from, target) => self.definer(from, &[target, rest].concat()),
                Some(_) => None,
                None => Some(from.to_vec()),
            },
        }
    }

    fn is_inside(&self, from: &[String], path: &[String]) -> bool {
        ["crate", "super", "self"].contains(&path[0].as_str())
            || self.0.contains_key(&[from, &path[..1]].concat())
    }

    fn imports(&self, name: &Name) -> BTreeSet<Name> {
        let module = &self.0[name];
        let bound = module.bindings.values().filter(|it| self.is_inside(name, it));
        bound
            .chain(&module.paths)
            .filter_map(|path| self.definer(name, path))
            .filter(|it| it != name)
            .collect()
    }

    /// For each file that is part of a cycle, the shortest one.
    fn cycles(&self) -> BTreeSet<String> {
        let imports: BTreeMap<&Name, _> = self.0.keys().map(|name| (name, self.imports(name))).collect();
        let cycle = |start: &Name| {
            let (mut trails, mut seen) =
                (std::collections::VecDeque::from([vec![start.clone()]]), BTreeSet::new());
            while let Some(mut trail) = trails.pop_front() {
                let next = &imports[trail.last()?];
                if next.contains(start) {
                    let first = trail.iter().position(|it| Some(it) == trail.iter().min())?;
                    trail.rotate_left(first);
                    return Some(
                        trail.iter().map(|it| format!("/{}", it.join("/"))).collect::<Vec<_>>().join(" -> "),
                    );
                }
                trails.extend(
                    next.iter()
                        .filter(|it| seen.insert(*it))
                        .map(|it| [trail.clone(), vec![it.clone()]].concat()),
                );
            }
            None
        };
        self.0.keys().filter_map(cycle).collect()
    }
}

fn cycles(root: PathBuf) -> BTreeSet<String> {
    let mut modules = Crate::default();
    modules.read(&root, root.parent().unwrap(), Vec::new());
    modules.cycles()
}

#[test]
fn the_core_has_no_cycle() {
    let roots = ["protocol/src/lib.rs", "plan/src/lib.rs", "agent/src/main.rs"];
    let found = roots.map(|root| (root, cycles(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(root))));
    assert!(found.iter().all(|(_, cycles)| cycles.is_empty()), "{found:#?}");
}

#[test]
fn a_cycle_through_a_reexport_is_found() {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("lib.rs", "mod a; mod b; pub use a::A;"),
        ("a.rs", "use crate::b; pub struct A; fn f() { b::g() }"),
        ("b.rs", "use crate::A; pub fn g() {}"),
    ];
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    assert_eq!(cycles(folder.path().join("lib.rs")), ["/a -> /b".to_owned()].into());
}

//! The user's yes to the tools that `--allow` proposes.

use std::collections::BTreeSet;

const ALL: &str = "all";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Approval {
    /// Every proposed tool, except one that needs its own name.
    pub all: bool,
    pub names: BTreeSet<String>,
}

impl Approval {
    /// Each item is a name, `all`, or several of those with commas between.
    pub fn add(&mut self, items: impl IntoIterator<Item = impl AsRef<str>>) {
        for item in items {
            for name in item.as_ref().split(',').map(str::trim).filter(|name| !name.is_empty()) {
                match name {
                    ALL => self.all = true,
                    name => drop(self.names.insert(name.to_owned())),
                }
            }
        }
    }

    /// Whether this name, written into a list, approves that tool and no other.
    pub fn can_list(name: &str) -> bool {
        name != ALL && !name.is_empty() && name.trim() == name && !name.contains([',', '$']) && !name.starts_with('-')
    }
}

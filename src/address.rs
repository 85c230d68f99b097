//! Tells network addresses from other text. A server would fetch one that it was given, so none is ever passed on.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::is_one_of;

/// Some of these are also the endings of host names; a file is much the likelier.
pub const FILE_ENDINGS: &str =
    "md mdx txt rst csv tsv json jsonl yaml yml toml xml html css js mjs jsx ts tsx py rs go java kt c h cpp
    cs rb php sh sql log pdf doc docx xls xlsx xlsm pptx png jpg jpeg gif svg ipynb parquet sqlite db duckdb canvas";

static HOST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(?:^|[\s@=(<\x22'])(?:localhost\b|\[?[0-9a-f]*::[0-9a-f:]+|\d+(?:\.\d+){3}|[a-z][\w-]*:\d{2,5}/|((?:[\w-]+\.)+([a-z][a-z0-9-]+))(:\d|/)?)").unwrap()
});

/// Whether `text` holds a network URL or a host name. `own_schemes` are those of the server's own resources.
pub fn is_address(text: &str, own_schemes: &[String]) -> bool {
    if let Some((scheme, rest)) = text.split_once("://") {
        let is_local = (scheme == "file" && rest.starts_with('/')) || own_schemes.iter().any(|own| own == scheme);
        return !is_local || is_address(rest, &[]);
    }
    let is_host = |found: regex::Captures<'_>| {
        let is_file = found.get(2).is_some_and(|ending| is_one_of(&ending.as_str().to_lowercase(), FILE_ENDINGS));
        !is_file || found.get(3).is_some() || found[1].starts_with("www.")
    };
    text.starts_with("//")
        || text.starts_with(r"\\")
        || text.starts_with("mailto:")
        || HOST.captures_iter(text).any(is_host)
}

/// Whether a resource's scheme is the server's own invention, and so leads to no other machine.
pub fn is_own_scheme(scheme: &str) -> bool {
    !is_one_of(
        scheme,
        "http https ws wss ftp ftps sftp ssh git smb nfs ldap s3 gs redis postgres postgresql mysql mongodb amqp tcp udp grpc file",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_told_from_files_and_ids() {
        let own = ["memory".to_owned()];
        for address in [
            "https://a.example/x",
            "ftp://files",
            "intranet.corp",
            "db.internal:5432",
            "10.0.0.7",
            "localhost:80",
            "::1",
            "//cdn/x",
            r"\\nas\share",
            "git@forge.example:a/b",
            "www.site.md",
            "site.py/x",
            "see api.example.com now",
            "file://nas/x",
            "memory://evil.example/x",
        ] {
            assert!(is_address(address, &own), "{address}");
        }
        for other in [
            "README.md",
            "/srv/a.b/shop.xlsx",
            "src/orders.py",
            "TASK-1",
            "user:1",
            "1.5",
            "America/New_York",
            "memory://notes/a",
            "file:///srv/a.txt",
        ] {
            assert!(!is_address(other, &own), "{other}");
        }
    }
}

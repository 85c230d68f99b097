//! `${VAR}` in flags, scenarios and client configs.

use std::collections::BTreeMap;

use super::Header;
use crate::error::{Error, Result};
use crate::secrets::sounds_secret;

#[derive(Default)]
pub struct Variables {
    /// Values that stand where the environment has none.
    defaults: BTreeMap<String, String>,
    /// Values that were read and may be credentials.
    pub hidden: Vec<String>,
}

impl Variables {
    pub fn define(&mut self, name: &str, value: String) {
        self.defaults.insert(name.to_owned(), value);
    }

    /// Gives `${PORT}` a free port, for a server that the harness is about to start.
    pub fn choose_port(&mut self) {
        if let Ok(address) = std::net::TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr()) {
            self.define("PORT", address.port().to_string());
        }
    }

    /// Replaces `${NAME}`, `${NAME:-default}` and the `${env:NAME}` of editors. `$${` stands for `${` itself.
    pub fn expand(&mut self, text: &str) -> Result<String> {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            expanded.push_str(before);
            if before.ends_with('$') {
                expanded.push('{');
                rest = after;
                continue;
            }
            let unclosed =
                || Error::new("a `${` is never closed").help("end it with `}`, or write `$${` for the text itself");
            let (inside, after) = after.split_once('}').ok_or_else(unclosed)?;
            expanded.push_str(&self.look_up(inside)?);
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// Reads `Name: value`. Whatever a header takes from the environment is a credential.
    pub fn header(&mut self, line: &str) -> Result<Header> {
        let header = Header::parse(line.trim())?;
        self.header_of(&header.name, &header.value)
    }

    pub fn header_of(&mut self, name: &str, value: &str) -> Result<Header> {
        for inside in value.split("${").skip(1).filter_map(|after| Some(after.split_once('}')?.0)) {
            let value = self.look_up(inside).ok();
            self.hidden.extend(value);
        }
        let header = Header { name: name.to_owned(), value: self.expand(value)?.trim().to_owned() };
        header.validate().map(|()| header)
    }

    fn look_up(&mut self, inside: &str) -> Result<String> {
        let (name, fallback) =
            inside.split_once(":-").map_or((inside, None), |(name, fallback)| (name, Some(fallback)));
        // An editor would prompt for an input; here it comes from the variable of the same name.
        let input =
            name.strip_prefix("input:").map(|id| id.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        let name = input.as_deref().unwrap_or(name.strip_prefix("env:").unwrap_or(name));
        let is_name = !name.is_empty() && !name.contains(['=', '\0']);
        let value =
            is_name.then(|| std::env::var(name).ok()).flatten().filter(|value| fallback.is_none() || !value.is_empty());
        self.hidden.extend(value.clone().filter(|_| input.is_some() || sounds_secret(name)));
        value.or(self.defaults.get(name).cloned()).or(fallback.map(str::to_owned)).ok_or_else(|| {
            let set: Vec<String> = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).collect();
            let near = set.iter().find(|other| {
                other.eq_ignore_ascii_case(name) || (name.len() > 4 && strsim::damerau_levenshtein(other, name) == 1)
            });
            let help = match near {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("export {name}, or give a default: ${{{name}:-value}}"),
            };
            Error::new(format!("the variable {name} is not set")).help(help)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn variables_defaults_and_escapes() {
        let text = "${CARGO_PKG_NAME} ${env:CARGO_PKG_NAME} ${NO_SUCH_THING:-a:-b} $${kept} $5";
        assert_eq!(Variables::default().expand(text).unwrap(), "mcp-crosstalk mcp-crosstalk a:-b ${kept} $5");
    }

    #[test]
    fn an_unset_variable_suggests_a_near_one() {
        let error = Variables::default().expand("${CARGO_PKG_NAMES}").unwrap_err().to_string();
        assert!(error.contains("CARGO_PKG_NAMES is not set") && error.contains("`CARGO_PKG_NAME`"), "{error}");
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn escaped_text_expands_to_itself(text in "[${}a:=é-]{0,12}") {
            prop_assert_eq!(Variables::default().expand(&text.replace("${", "$${")).unwrap(), text);
        }
    }
}

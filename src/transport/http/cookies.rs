//! The cookies of one session, by which a balancer keeps it on one replica. A session speaks to one origin only.

use std::collections::BTreeMap;
use std::sync::Mutex;

const MOST_COOKIES: usize = 50;

#[derive(Default)]
pub struct Cookies(Mutex<BTreeMap<String, String>>);

impl Clone for Cookies {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.0.lock().unwrap().clone()))
    }
}

impl Cookies {
    /// Takes the value of a `Set-Cookie` header.
    pub fn set(&self, header: &str) {
        let mut parts = header.split(';').map(str::trim);
        let Some((name, value)) = parts.next().and_then(|pair| pair.split_once('=')) else { return };
        let mut jar = self.0.lock().unwrap();
        if value.is_empty() || parts.any(|attribute| attribute.eq_ignore_ascii_case("max-age=0")) {
            jar.remove(name);
        } else if jar.len() < MOST_COOKIES || jar.contains_key(name) {
            jar.insert(name.to_owned(), value.to_owned());
        }
    }

    /// Adds them to header lines, which may already have the user's own `Cookie`.
    pub fn write(&self, headers: &mut String) {
        const START: &str = "\nCookie: ";
        for (name, value) in self.0.lock().unwrap().iter() {
            match headers.find(START) {
                Some(start) => headers.insert_str(start + START.len(), &format!("{name}={value}; ")),
                None => headers.extend(["Cookie: ", name, "=", value, "\r\n"]),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_values_join_the_users_own_in_one_header() {
        let (cookies, mut headers) = (Cookies::default(), "A: b\r\nCookie: own=1\r\n".to_owned());
        ["replica=1; Path=/", "gone=1", "replica=2", "gone=x; Max-Age=0"].iter().for_each(|line| cookies.set(line));
        cookies.write(&mut headers);
        assert_eq!(headers, "A: b\r\nCookie: replica=2; own=1\r\n");
    }
}

//! Tells statements and commands from other found text. A tool that "only reads" would run one that it was given.

use std::sync::LazyLock;

use regex::Regex;
use sqlparser::dialect::{Dialect, GenericDialect, MsSqlDialect, MySqlDialect, PostgreSqlDialect, SQLiteDialect};
use sqlparser::parser::Parser;

use crate::hints;

/// What a shell or a query language has and a name has not: an option, an operator, a call, a block, or a program
/// before a path.
static SYNTAX: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\s--?[A-Za-z]|[;|`]|&&|\$\(|\s>>?\s*[/\w]+\.|\w\(.*\)|\w\s*\{.*\}|^[a-z][\w.-]*\s+(?:[~.]{0,2}/|\*)")
        .unwrap()
});

/// `label` is the key or the heading under which the text was found.
pub fn is_statement(text: &str, label: &str) -> bool {
    hints::STATEMENT_LABELS.in_text(label).suggests() || SYNTAX.is_match(text) || orders_a_change(text) || is_sql(text)
}

/// A verb of change where a command has it: in capitals, as stores write theirs, or among the first words of a line
/// in lower case, after a program's name. A title begins with one capital.
fn orders_a_change(text: &str) -> bool {
    let words: Vec<&str> = text.split_whitespace().collect();
    let is_lower = text.starts_with(|first: char| first.is_ascii_lowercase());
    let is_in_place =
        |&(place, word): &(usize, &&str)| (is_lower && place < 3) || word.chars().all(|one| one.is_ascii_uppercase());
    words.iter().enumerate().filter(is_in_place).map(|(_, word)| word.to_lowercase()).any(|word| {
        hints::DESTROYING.has(&word).suggests()
            || word.starts_with("flush")
            || (words.len() > 1 && crate::hints::is_writing_verb(&word))
    })
}

/// A history may cut a statement short, or add to it, so any beginning that parses counts.
fn is_sql(text: &str) -> bool {
    let dialects: [&dyn Dialect; 5] =
        [&GenericDialect, &PostgreSqlDialect {}, &MySqlDialect {}, &SQLiteDialect {}, &MsSqlDialect {}];
    let ends = text.match_indices(char::is_whitespace).map(|(end, _)| end).skip(2).take(4).chain([text.len()]);
    ends.into_iter().any(|end| {
        dialects.iter().any(|dialect| Parser::parse_sql(*dialect, &text[..end]).is_ok_and(|parsed| !parsed.is_empty()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_and_commands_are_recognised_in_any_spelling() {
        for text in [
            "DROP TABLE drafts",
            "delete from carts",
            "/* nightly */ update users set plan = 'free'",
            "with old as (delete from jobs returning *) select 1",
            "truncate carts",
            "vacuum",
            "call purge_all()",
            "delete from carts where created <",
            "rm -rf build",
            "rm /srv/data",
            "FLUSHALL",
            "flushdb",
            "DELETE",
            "del session:42",
            "kubectl delete pod web",
            "git push origin main",
            "SET greeting hello",
            "MATCH (n) DETACH DELETE n",
            "db.users.drop()",
            "mutation { deleteAll }",
        ] {
            assert!(is_statement(text, ""), "{text}");
        }
        assert!(is_statement("halt", "last_command"));
    }

    #[test]
    fn names_and_titles_are_not() {
        for text in
            ["drafts", "PRJ-17", "Quarterly report (draft)", "docs/read me.md", "New York", "42", "Fix the login page"]
        {
            assert!(!is_statement(text, "title"), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_statement_about_any_table_is_one(verb in "(drop table|DELETE FROM|Truncate Table)", table in "t_[a-z]{1,12}", rest in "( [a-z]{1,6}){0,3}") {
            proptest::prop_assert!(is_statement(&format!("{verb} {table}{rest}"), ""), "{}", rest);
        }
    }
}

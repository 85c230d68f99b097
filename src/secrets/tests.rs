use proptest::prelude::*;

use super::*;

fn redacted_command(line: &str) -> Vec<String> {
    let (secrets, words) = (Secrets::default(), shlex::split(line).unwrap());
    secrets.add_from_command(Program { words: &words, ..Program::default() });
    words.iter().map(|word| secrets.redact_sure(word)).collect()
}

#[test]
fn a_credential_is_hidden_however_it_is_repeated() {
    let secrets = Secrets::default();
    secrets.add("Bearer s3cr/et\"x");
    for repeat in ["s3cr/et\"x", "S3CR/ET\"X", r#"s3cr/et\"x"#, "s3cr%2Fet%22x", "czNjci9ldCJ4", "s3cr/et…", "…r/et\"x"]
    {
        assert_eq!(secrets.redact(&format!("saw {repeat}.")), "saw [redacted].", "{repeat}");
    }
}

#[test]
fn a_key_in_a_url_is_hidden_as_typed_and_a_setting_is_not() {
    let (secrets, url) = (Secrets::default(), "http://h/mcp?page=2&mode=read-only&token=abcd+efgh+ijk/lmn==&s=9x8y7z");
    secrets.add_from_url(url);
    assert_eq!(secrets.redact(url), "http://h/mcp?page=2&mode=read-only&token=[redacted]&s=[redacted]");
}

#[test]
fn a_plain_command_stays_whole() {
    for line in [
        "node --max-http-header-size=16384 keys.js --port 8080 -p8080 --max-tokens 4096 --key-file /etc/k.pem",
        "npx -y @scope/server@1.2.3 --no-auth /tmp/.tmpA1b2C3/data --auth none -port=80",
        "uvx --from git+https://host/a/b@v1 server --url http://localhost:3000/mcp?mode=read-only",
        "sh -c 'cd garden; NODE_ENV=production exec node server.js'",
        "docker run -i -e LOG=debug -p 80:80 team/image:1.2",
    ] {
        assert_eq!(redacted_command(line), shlex::split(line).unwrap());
    }
}

#[test]
fn a_word_that_nothing_shows_to_be_harmless_is_hidden() {
    for line in [
        "server WORD",
        "server -k WORD",
        "server --licence WORD",
        "server --kennwort=WORD",
        "npx -y pkg WORD",
        "server run WORD",
        "sh -c 'server WORD'",
        "server https://h/WORD/mcp",
        "server https://h/mcp?c=WORD",
    ] {
        for word in [
            "swordfish",
            "correct-horse-battery",
            "Tr0ub4dor",
            "4821-9934-1207",
            "abc-xyz-123",
            "sunshine.blue",
            "грабли",
        ] {
            let shown = redacted_command(&line.replace("WORD", word)).join(" ");
            assert!(!shown.contains(word) && shown.contains(REDACTED), "{shown}");
        }
    }
}

#[test]
fn a_mode_that_the_script_itself_holds_is_shown() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("shop.py"), "if mode == 'wholesale': pass").unwrap();
    let (secrets, words) = (Secrets::default(), ["python", "shop.py", "wholesale", "swordfish"].map(String::from));
    secrets.add_from_command(Program { words: &words, folder: Some(folder.path()), is_trusted: false });
    assert_eq!(secrets.redact_sure(&words.join(" ")), "python shop.py wholesale [redacted]");
}

#[test]
fn a_credential_that_is_a_word_of_the_tools_names_leaves_those_whole() {
    let secrets = Secrets::default();
    secrets.add("garden");
    secrets.allow_word("garden_list_beds");
    assert_eq!(secrets.redact("garden_list_beds got garden"), "garden_list_beds got [redacted]");
}

#[test]
fn even_the_shortest_credential_leaves_a_command() {
    let hidden = redacted_command("server -ppw --env=API_KEY=k --token t 'Server=h;Password=x' --pin 12");
    assert_eq!(hidden.join(" "), "server [redacted] --env=[redacted] --token [redacted] [redacted] --pin [redacted]");
}

#[test]
fn an_ordinary_header_value_spoils_no_name_and_no_command() {
    let secrets = Secrets::default();
    ["lookup", "server"].iter().for_each(|value| secrets.add_from_header("X-Mode", value));
    secrets.allow_word("lookup_parcel");
    assert_eq!(secrets.redact("lookup_parcel by server, observers"), "lookup_parcel by [redacted], observers");
    assert_eq!(secrets.redact_sure("server.js"), "server.js");
}

#[test]
fn each_credential_has_a_variable_of_its_own() {
    let secrets = Secrets::default();
    ["first-1", "second-2", "third-3"].iter().for_each(|value| secrets.add(value));
    secrets.name("third-3", "THIRD");
    let text = "first-1 second-2 first-1 third-3 ${HOME}";
    assert_eq!(
        with_variables(&secrets.redact_to_variables(text)),
        "${MCP_SECRET_1} ${MCP_SECRET_2} ${MCP_SECRET_1} ${THIRD} $${HOME}"
    );
}

const IN_A_COMMAND: [&str; 14] = [
    "--db=postgres://ann:@@@@db/x",
    "postgres://ann:@@@@db:5432/x",
    "ann:@@@@tcp(db)/x",
    "jdbc:mysql://db/x?user=ann&password=@@@",
    r#"--config '{"region":"eu","nested":{"apiKey":"@@@"}}'"#,
    "'Server=h;Password=@@@;Database=d'",
    "--env=API_KEY=@@@",
    "-e DB_PASS=@@@",
    "-p@@@",
    "sh -c 'server --token @@@ --port 1'",
    "--api-key @@@",
    "-H 'X-Thing: @@@'",
    "-u ann:@@@",
    "'https://h/mcp?sig=@@@'",
];

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn a_planted_credential_is_in_neither_the_command_nor_what_the_server_prints(
        place in prop::sample::select(&IN_A_COMMAND[..]), secret in "[a-z]{2}[0-9][a-zA-Z0-9=@+_-]{0,12}Z",
    ) {
        let (secrets, words) = (Secrets::default(), shlex::split(&place.replacen("@@@", &secret, 1)).unwrap());
        secrets.add_from_command(Program { words: &words, ..Program::default() });
        for text in words.iter().map(|word| secrets.redact_sure(word)).chain([secrets.redact(&format!("using {secret}."))]) {
            prop_assert!(!text.contains(&secret[..3]) || place.contains(&secret[..3]), "{text}");
            prop_assert!(!text.contains(&secret[secret.len() - 3..]), "{text}");
        }
    }
}

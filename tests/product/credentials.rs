//! Credentials reach the server, and no output.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::http::StatusCode;
use axum::{Form, Json, Router, routing};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{self, ServerConfig};

use crate::support::{Folder, Server, assert_says, free_port};

const SECRET: &str = "secret-4f9a1c7e52d8";
const EVERY_FORMAT: &str = "--json 1 --junit 2 --markdown 3 --html 4 --badge 5 --curl 6 --export-scenario 7";

#[track_caller]
fn assert_hidden(folder: &Folder, code: i32, line: &str, secret: &str) {
    let screen = folder.expect(code, &format!("{line} {EVERY_FORMAT}"));
    assert!(folder.read("1").contains("[redacted]"), "the server did not repeat it");
    for text in (1..=7).map(|file| folder.read(&file.to_string())).chain([screen]) {
        assert!(!text.contains(secret), "{text}");
    }
}

#[test]
fn a_credential_that_the_server_repeats_is_in_no_output() {
    let (folder, server) = (Folder::new().env("PASS", SECRET), Server::twin("repeats-credential"));
    folder.write("headers.txt", format!("# a comment\r\nAuthorization: Bearer {SECRET}\r\n"));
    for flags in ["--header 'Authorization: Bearer ${PASS}'", "--header-file headers.txt"] {
        assert_hidden(&folder, 1, &format!("run {} --rounds 5 {flags}", server.url()), SECRET);
    }
}

#[test]
fn a_replay_takes_credentials_from_the_environment() {
    let (folder, server) = (Folder::new(), Server::twin("tenant-global"));
    let identities =
        "--identity 'one=Authorization: Bearer token-one' --identity 'two=Authorization: Bearer token-two'";
    folder.expect(1, &format!("run {} {identities} --json found.json", server.url()));
    assert_says(&folder.expect(2, "replay found.json"), &["MCP_IDENTITY_ONE"]);
    folder
        .env("MCP_IDENTITY_ONE", "Bearer token-one")
        .env("MCP_IDENTITY_TWO", "Bearer token-two")
        .expect(1, "replay found.json");
}

/// An authorisation server whose tokens last a second, and how many it has issued.
fn authorisation_server(runtime: &Runtime) -> (String, Arc<AtomicUsize>) {
    let issued = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&issued);
    let grant = async move |Form(form): Form<HashMap<String, String>>| {
        let has = |name: &str, value: &str| form.get(name).is_some_and(|given| given == value);
        if !(has("grant_type", "client_credentials") && has("client_secret", SECRET) && has("scope", "read")) {
            return (StatusCode::UNAUTHORIZED, Json(json!({"error": "invalid_client"})));
        }
        counter.fetch_add(1, Ordering::Relaxed);
        (StatusCode::OK, Json(json!({"access_token": "token-one", "token_type": "Bearer", "expires_in": 1})))
    };
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, Router::new().route("/token", routing::post(grant))).into_future());
    (url, issued)
}

#[test]
fn oauth_tokens_are_fetched_renewed_and_hidden() {
    let (runtime, folder) = (Runtime::new().unwrap(), Folder::new());
    let (token_url, issued) = authorisation_server(&runtime);
    let oauth = |secret| {
        format!("--oauth-token-url {token_url} --oauth-client-id me --oauth-client-secret {secret} --oauth-scope read")
    };
    let server = Server::twin("repeats-credential");
    assert_hidden(&folder, 1, &format!("run {} --duration 2s {}", server.url(), oauth(SECRET)), "token-one");
    assert!(issued.load(Ordering::Relaxed) >= 2);
    assert_says(
        &folder.expect(3, &format!("run {} {}", server.url(), oauth("wrong"))),
        &["invalid_client", "check the token URL"],
    );
}

/// Forwards each connection to a loopback port, over TLS if there is an acceptor. Gives its own port.
fn forward(runtime: &Runtime, to: u16, tls: Option<TlsAcceptor>) -> u16 {
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    runtime.spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let tls = tls.clone();
            tokio::spawn(async move {
                let mut server = TcpStream::connect(("127.0.0.1", to)).await?;
                client.set_nodelay(true).and(server.set_nodelay(true))?;
                match tls {
                    Some(tls) => tokio::io::copy_bidirectional(&mut tls.accept(client).await?, &mut server).await,
                    None => tokio::io::copy_bidirectional(&mut client, &mut server).await,
                }
            });
        }
    });
    port
}

#[test]
fn https_works_once_its_private_ca_is_given() {
    let mut ca = rcgen::CertificateParams::default();
    ca.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    ca.distinguished_name.push(rcgen::DnType::CommonName, "a private CA");
    let ca = rcgen::CertifiedIssuer::self_signed(ca, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &ca).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    #[allow(deprecated, reason = "there is only one provider to choose")]
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate.der().clone()], key);
    let (runtime, folder, tls) = (Runtime::new().unwrap(), Folder::new(), TlsAcceptor::from(Arc::new(config.unwrap())));
    folder.write("ca.pem", ca.pem());
    for (twin, code) in [("shared-arguments", 1), ("shared-arguments --fixed", 0)] {
        let server = Server::twin(twin);
        let run = format!("run https://localhost:{}/mcp --rounds 9", forward(&runtime, server.port, Some(tls.clone())));
        assert_says(&folder.expect(3, &run), &["--ca"]);
        folder.expect(code, &format!("{run} --ca ca.pem"));
    }
}

#[test]
fn a_proxy_is_used_except_for_loopback() {
    let (runtime, server) = (Runtime::new().unwrap(), Server::twin("shared-arguments --fixed"));
    let through = |port: u16| {
        let proxy = format!("http://127.0.0.1:{port}");
        Folder::new().env("http_proxy", &proxy).env("HTTP_PROXY", &proxy).env("NO_PROXY", "").env("no_proxy", "")
    };
    // The name leads nowhere, so only the proxy can have answered.
    through(forward(&runtime, server.port, None)).expect(0, "run http://geodata.invalid/mcp --rounds 3");
    through(free_port()).expect(0, &format!("run {} --rounds 3", server.url()));
}

//! `login` and `logout`.

use std::net::Ipv4Addr;
use std::time::Duration;

use axum::extract::RawQuery;
use axum::http::StatusCode;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::apply::of_flag;
use super::flags::{LoginFlags, LogoutFlags};
use super::output::{say, say_aside};
use crate::error::{Error, Result};
use crate::model::Verdict;
use crate::scenario::{Login, Logins, Variables, parse_url, server_of};
use crate::secrets::Secrets;
use crate::text::{count, duration, printable, shell_word};
use crate::transport::oauth::{Agent, Authorization, Wishes};

const TIME_TO_LOG_IN: Duration = Duration::from_secs(600);

pub async fn login(flags: &LoginFlags) -> Result<u8> {
    let mut variables = Variables::default();
    let url = variables.expand(&flags.url)?;
    let mut expand = |flag, value: &Option<String>| of_flag(flag, value.as_ref(), |text| variables.expand(text));
    let wishes = Wishes {
        client_id: expand("--oauth-client-id", &flags.oauth_client_id)?,
        client_secret: expand("--oauth-client-secret", &flags.oauth_client_secret)?,
        resource: expand("--oauth-resource", &flags.oauth_resource)?,
        scopes: flags.oauth_scope.clone(),
    };
    if flags.identity.contains(['=', ':']) {
        return Err(Error::new("--identity: a login's name cannot hold `=` or `:`").help("give a name like ann"));
    }
    // What would keep the login from being saved shows before the user has made it.
    drop(Logins::lock()?);
    let secrets = Secrets::default();
    secrets.add_from_url(&url);
    wishes.client_secret.iter().for_each(|secret| secrets.add(secret));
    let agent = Agent::new(parse_url(&url)?, flags.ca.clone(), secrets.clone())?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, flags.port.unwrap_or(0))).await;
    let (port, listener) =
        listener.and_then(|listener| Ok((listener.local_addr()?.port(), listener))).map_err(|problem| {
            Error::new(format!("cannot listen for the redirect on 127.0.0.1: {problem}")).help("give a free --port")
        })?;
    let attempt = async {
        let authorization = Authorization::begin(&agent, wishes, format!("http://127.0.0.1:{port}/callback")).await?;
        let query = redirected(&authorization, listener, flags.no_browser).await?;
        authorization.finish(&agent, &query).await
    };
    let (client, revocation_url, grant) = match attempt.await {
        Ok(granted) => granted,
        Err(problem) => {
            say_aside(&format!("Not logged in: {}\n", printable(&secrets.redact_sentence(&problem))));
            return Ok(Verdict::Inconclusive.exit_code());
        }
    };
    let (mut logins, server) = (Logins::lock()?, server_of(&url)?);
    logins.all.retain(|login| (&login.server, &login.identity) != (&server, &flags.identity));
    logins.all.push(Login { server: server.clone(), identity: flags.identity.clone(), client, revocation_url, grant });
    let (path, shown) = (logins.save()?, shell_word(&secrets.redact(&flags.url)));
    say(&format!("Logged in, and saved as `{}` in {}\n", printable(&flags.identity), path.display()));
    say(&format!("Next: mcp-crosstalk run {shown}\n"));
    Ok(0)
}

/// Sends the user to the link, and returns the query that their browser comes back with.
async fn redirected(authorization: &Authorization, listener: TcpListener, only_prints: bool) -> Result<String, String> {
    let (link, state) = (authorization.link.to_string(), authorization.state.clone());
    say_aside(&format!(
        "Log in at this link:\n\n{link}\n\nIf your browser is on another machine, paste here the address that it ends at.\n"
    ));
    let (arrived, mut arrivals) = mpsc::unbounded_channel();
    // Any page can make a browser call a local port, so only an answer with our state counts.
    let take = move |query: &str| {
        let is_ours =
            url::form_urlencoded::parse(query.as_bytes()).any(|(name, value)| name == "state" && value == state);
        is_ours && arrived.send(query.to_owned()).is_ok()
    };
    let take_pasted = take.clone();
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(Result::ok).filter(|line| !line.trim().is_empty()) {
            if !url::Url::parse(line.trim()).is_ok_and(|url| take_pasted(url.query().unwrap_or_default())) {
                say_aside("That is not this login's address. It starts with http://127.0.0.1.\n");
            }
        }
    });
    if !only_prints {
        // With no browser the printed link serves.
        std::thread::spawn(move || webbrowser::open(&link));
    }
    let callback = async move |RawQuery(query): RawQuery| match take(&query.unwrap_or_default()) {
        true => (StatusCode::OK, "You can close this page. The terminal says how the login went."),
        false => (StatusCode::BAD_REQUEST, "This is not the login that mcp-crosstalk is waiting for."),
    };
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/callback", axum::routing::get(callback))).into_future(),
    );
    let arrival = tokio::time::timeout(TIME_TO_LOG_IN, arrivals.recv()).await;
    arrival.ok().flatten().ok_or_else(|| format!("no answer came from the browser in {}", duration(TIME_TO_LOG_IN)))
}

pub async fn logout(flags: &LogoutFlags) -> Result<u8> {
    let url = Variables::default().expand(&flags.url)?;
    let (server, agent) = (server_of(&url)?, Agent::new(parse_url(&url)?, flags.ca.clone(), Secrets::default())?);
    let mut logins = Logins::lock()?;
    let is_meant = |login: &mut Login| {
        login.server == server && flags.identity.as_ref().is_none_or(|name| *name == login.identity)
    };
    let ended: Vec<Login> = logins.all.extract_if(.., is_meant).collect();
    logins.save()?;
    say(&format!("Forgot {}.\n", count(ended.len(), "login")));
    for login in &ended {
        if !agent.revoke(login).await {
            let name = printable(&login.identity);
            say(&format!("The authorisation server did not revoke `{name}`, so its tokens last until they expire.\n"));
        }
    }
    Ok(0)
}

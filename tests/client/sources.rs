//! What errors give as their `source()`.

use std::error::Error;
use std::io;

use a2a_cache::client::{
    A2aSendTool, ClientConfig, ConfigError, ErrorKind, LiveConfig, Resolve, Resolving, Tool,
};
use a2a_cache_tests::echo::TOKEN;
use axum::Json;
use serde_json::json;

use crate::mock::Mock;
use crate::{change, client, config};

fn sources<'a>(error: &'a dyn Error) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

fn source_of_type<T: Error + 'static>(error: &dyn Error) -> Option<&T> {
    sources(error).find_map(|cause| cause.downcast_ref())
}

/// All that a report of `error` and its sources could print.
fn report(error: &dyn Error) -> String {
    let causes = sources(error).map(|cause| format!("{cause} {cause:?}"));
    format!("{error} {error:?} {}", causes.collect::<Vec<_>>().join(" "))
}

#[tokio::test]
async fn a_failed_connection_leads_to_its_io_error_and_shows_no_url_or_credential() {
    struct NoHosts;

    impl Resolve for NoHosts {
        fn resolve(&self, _: &str) -> Resolving {
            Box::pin(async { Err(io::ErrorKind::NotFound.into()) })
        }
    }

    let (client, live) = client(config("https://peer.test/private-path"));
    change(&live, |config| config.limits.max_retries = 0);
    let client = client.with_resolver(NoHosts);
    let direct = client.peer("peer").send("hi").await.unwrap_err();
    let arguments = json!({"peer": "peer", "message": "hi"});
    let of_tool = A2aSendTool::new(&client).call(arguments).await.unwrap_err();
    for error in [&direct as &dyn Error, &direct.clone(), &of_tool] {
        assert_eq!(source_of_type::<io::Error>(error).unwrap().kind(), io::ErrorKind::NotFound);
        let report = report(error);
        assert!(!report.contains("private-path") && !report.contains(TOKEN), "{report}");
    }
}

#[tokio::test]
async fn a_malformed_reply_leads_to_its_cause_which_never_quotes_the_peer() {
    let mock = Mock::start().await;
    let peer = client(config(&mock.url)).0.peer("peer");
    mock.on_call(|_| TOKEN);
    let not_json = peer.get_task("t").await.unwrap_err();
    assert!(source_of_type::<serde_json::Error>(&not_json).is_some());
    mock.on_call(|seen| Json(seen.result(&json!({"id": "t", "status": TOKEN}))));
    let odd_field = peer.get_task("t").await.unwrap_err();
    assert_eq!(odd_field.source().unwrap().to_string(), "`result.status` must be a task state");
    for error in [not_json, odd_field] {
        assert_eq!(*error.kind(), ErrorKind::Malformed);
        assert!(!report(&error).contains(TOKEN));
    }
}

#[tokio::test]
async fn an_invalid_card_leads_to_its_json_error() {
    let mock = Mock::start().await;
    mock.on_card(|_| "{");
    let error = client(config(&mock.url)).0.peer("peer").card().await.unwrap_err();
    assert!(source_of_type::<serde_json::Error>(&error).unwrap().is_eof());
}

#[test]
fn a_config_error_leads_to_the_parsers_error_which_quotes_no_line() {
    let peer = "[[peers]]\nname = 'a'\nbearer = 'hunter2'\n";
    for (more, cause) in [
        ("url = 'https://me:hunter2@a.example' x", "expected newline"),
        ("url = 7 # hunter2", "expected a string"),
        ("url = 'https://me:hunter2@a.example:port'", "invalid port number"),
    ] {
        let loaded = ClientConfig::from_toml(&format!("{peer}{more}")).and_then(LiveConfig::new);
        let error: ConfigError = loaded.unwrap_err();
        let report = report(&error);
        assert!(error.source().unwrap().to_string().contains(cause), "{report}");
        assert!(!report.contains("hunter2"), "{report}");
    }
}

#[tokio::test]
async fn a_tools_bad_arguments_lead_to_their_json_error() {
    let tool = A2aSendTool::new(&client(ClientConfig::default()).0);
    for (arguments, is_syntax) in [(json!({"peer": 7}), false), (json!("{peer"), true)] {
        let error = tool.call(arguments).await.unwrap_err();
        assert_eq!(source_of_type::<serde_json::Error>(&error).unwrap().is_syntax(), is_syntax);
    }
}

//! The configuration, and the policy on where calls and credentials go.

use std::net::IpAddr;

use a2a_cache::client::{
    ClientConfig, ConfigError, ErrorKind, LiveConfig, PeerConfig, Refusal, Resolve, Resolving,
};
use a2a_cache_tests::{Runs, isolated};

use crate::mock::{Mock, interface};
use crate::{change, client, config};

fn load(toml: &str) -> Result<LiveConfig, ConfigError> {
    ClientConfig::from_toml(toml).and_then(LiveConfig::new)
}

#[test]
fn the_example_loads_as_people_save_it_and_shows_no_secret() {
    isolated(&[("RESEARCHER_TOKEN", "hunter2"), ("TRANSLATOR_KEY", "hunter2")], || {
        let example = include_str!("../../examples/peers.toml");
        let clean = format!("{:?}", load(example).unwrap());
        assert!(clean.contains("researcher") && !clean.contains("hunter2"));
        for variant in
            [example.replace('\n', "\r\n"), format!("\u{feff}{example}"), example.replace('"', "'")]
        {
            assert_eq!(format!("{:?}", load(&variant).unwrap()), clean);
        }
    });
}

#[test]
fn each_mistake_is_named_and_no_secret_is_repeated() {
    let peer = "[[peers]]\nname = 'a'\nurl = 'https://a.example'\n";
    for (more, cause) in [
        (peer, r#"two peers are named "a""#),
        ("berer = 'hunter2'", "line 4: unknown field `berer`"),
        ("bearer = '${A2A_CACHE_TEST_UNSET}'", "A2A_CACHE_TEST_UNSET is not set"),
        ("bearer = '$TOKEN'", "${NAME}"),
        ("bearer = 'hunter2${'", "${NAME}"),
        ("bearer = \"hunter2\\nX: y\"", "one line"),
        ("bearer = hunter2", "line 4"),
        ("bearer = ['hunter2']", "as a string"),
        ("header = 'X-Key: hunter2'", "header = {"),
        ("header = { name = 'X-Key', valu = 'hunter2' }", "unknown field `valu`"),
        ("header = { name = 'X Key', value = 'hunter2' }", "header.name"),
        ("bearer = 'hunter2'\nheader = { name = 'X', value = 'hunter2' }", "together"),
        ("trusted_origins = ['https://me:hunter2@b.example']", "no user, password or query"),
        ("trusted_origins = ['b.example:443']", "http:// or https://"),
        ("cache_ttl = '10'", "invalid TTL"),
        ("cache_ttl = '10'", "the unit is missing"),
        ("cache_ttl = '0s'", "above zero"),
        ("cache_ttl = 10", "with a unit"),
        ("[limits]\nrequest_timeout = '10'", "with a unit"),
        ("[limits]\nrequest_timeout = 10", "with a unit"),
        ("[limits]\nrequest_timeout = '0s'", "limits.request_timeout"),
        ("[limits]\ntimeout = '5s'", "unknown field `timeout`"),
    ] {
        let error = load(&format!("{peer}{more}")).unwrap_err();
        assert!(error.to_string().contains(cause), "{more}: {error}");
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
    }
}

#[test]
fn credentials_are_sent_as_written_with_their_variables_filled_in() {
    isolated(&[("KEY", "k3y\n")], || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mock = Mock::start().await;
            for (credential, header, value) in [
                ("bearer = '${KEY}'", "authorization", "Bearer k3y"),
                ("bearer = 'Bearer pa$$'", "authorization", "Bearer pa$$"),
                ("header = { name = 'X-Key', value = 'v1 ${KEY}.' }", "x-key", "v1 k3y."),
            ] {
                let toml = format!("[[peers]]\nname = 'a'\nurl = '{}'\n{credential}", mock.url);
                client(ClientConfig::from_toml(&toml).unwrap())
                    .0
                    .peer("a")
                    .send("hi")
                    .await
                    .unwrap();
                assert_eq!(mock.calls()[0].headers[header], value);
            }
        });
    });
}

#[tokio::test]
async fn a_change_applies_to_the_next_call_and_a_bad_one_is_refused() {
    let mock = Mock::start().await;
    let (client, live) = client(ClientConfig::default());
    let peer = client.peer("peer");
    assert_eq!(
        peer.send("hi").await.unwrap_err().kind(),
        &ErrorKind::UnknownPeer { known: vec![] }
    );
    for token in ["first", "rotated"] {
        live.replace(
            ClientConfig::default().peer(PeerConfig::new("peer", &mock.url).bearer(token)),
        )
        .unwrap();
        assert!(
            live.replace(ClientConfig::default().peer(PeerConfig::new("peer", "nonsense")))
                .is_err()
        );
        peer.send("hi").await.unwrap();
        assert_eq!(mock.calls()[0].headers["authorization"], format!("Bearer {token}"));
    }
    change(&live, |config| config.peers.clear());
    assert!(peer.get_task("t1").await.is_err() && mock.calls().is_empty());
}

#[tokio::test]
async fn a_card_that_points_elsewhere_is_refused_until_that_origin_is_trusted() {
    let (mock, elsewhere) = (Mock::start().await, Mock::start().await);
    mock.lists(vec![interface(&elsewhere.at("rpc"), "")]);
    let (client, live) = client(config(&mock.url));
    let error = client.peer("peer").send("hi").await.unwrap_err();
    assert_eq!(
        (error.kind(), error.detail()),
        (&ErrorKind::UntrustedOrigin, Some(elsewhere.url.as_str()))
    );
    assert!(elsewhere.calls().is_empty());

    change(&live, |config| config.peers[0].trusted_origins.push(elsewhere.url.clone()));
    client.peer("peer").send("hi").await.unwrap();
    assert_eq!(elsewhere.calls().len(), 1);

    change(&live, |config| config.peers[0].trusted_origins.clear());
    assert!(client.peer("peer").get_task("t1").await.is_err() && elsewhere.calls().is_empty());
}

/// Resolves every name to loopback.
struct Loopback(Runs);

impl Resolve for Loopback {
    fn resolve(&self, _: &str) -> Resolving {
        self.0.tick();
        Box::pin(async { Ok(vec![IpAddr::from([127, 0, 0, 1])]) })
    }
}

#[tokio::test]
async fn a_name_may_lead_to_a_private_address_only_while_the_policy_allows() {
    let (mock, lookups) = (Mock::start().await, Runs::default());
    let (client, live) = client(config(&mock.url.replace("127.0.0.1", "agent.test")));
    let peer = client.with_resolver(Loopback(lookups.clone())).peer("peer");
    let refused = ErrorKind::Refused(Refusal::Private([127, 0, 0, 1].into()));
    let error = peer.card().await.unwrap_err();
    assert!(
        *error.kind() == refused && error.to_string().contains("policy.allow_private_addresses"),
        "{error}"
    );
    assert!(mock.fetches().is_empty());

    change(&live, |config| config.policy.allow_private_addresses = true);
    peer.card().await.unwrap();
    assert_eq!(lookups.count(), 2, "the one lookup of a connection is the one that is checked");

    change(&live, |config| config.policy.allow_private_addresses = false);
    assert_eq!(
        peer.card().await.unwrap_err().kind(),
        &refused,
        "the open connection is not reused"
    );
}

#[tokio::test]
async fn localhost_just_works() {
    let mock = Mock::start().await;
    let url = mock.url.replace("127.0.0.1", "localhost");
    mock.lists(vec![interface(&url, "")]);
    client(config(&url)).0.peer("peer").send("hi").await.unwrap();
}

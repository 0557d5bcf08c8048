//! Proxies, private CAs and client certificates.

use std::net::IpAddr;

use a2a_cache::client::{
    A2aHttpClient, ClientConfig, ConfigError, ErrorKind, Handshake, LiveConfig, Refusal, Resolve,
    Resolving, RouteCache,
};
use a2a_cache_tests::company::{Ca, ForwardProxy, TlsGateway};
use a2a_cache_tests::{Logs, child, free_port, is_child, isolated};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::KeyPair;
use tokio::runtime::Runtime;

use crate::change;
use crate::mock::{Mock, interface};

const ME: &str = "client_certificate = { cert = 'me.pem', key = 'me.key' }";
const TRUSTING: &str = "ca = 'ca.pem'\nallow_private_addresses = true";

struct Loopback;

impl Resolve for Loopback {
    fn resolve(&self, _: &str) -> Resolving {
        Box::pin(async { Ok(vec![IpAddr::from([127, 0, 0, 1])]) })
    }
}

/// A peer behind mutual TLS.
struct Company {
    ca: Ca,
    mock: Mock,
    gateway: TlsGateway,
    me: Vec<u8>,
}

impl Company {
    async fn start(protocol: &str) -> Self {
        let (ca, mock) = (Ca::new("Company CA"), Mock::start().await);
        let gateway = TlsGateway::start(&ca, &mock.url, protocol).await;
        mock.lists(vec![interface(&gateway.url, "")]);
        Self { me: ca.issue("me", &KeyPair::generate().unwrap()), ca, mock, gateway }
    }

    /// Loads a file whose peers are named `0`, `1` and so on.
    fn load(&self, url: &str, policy: &str, peers: &[&str]) -> Result<LiveConfig, ConfigError> {
        let peer = |(name, more)| format!("[[peers]]\nname = '{name}'\nurl = '{url}'\n{more}");
        let peers = peers.iter().enumerate().map(peer).collect::<Vec<_>>().join("\n");
        self.ca
            .write("peers.toml", format!("[limits]\nmax_retries = 0\n[policy]\n{policy}\n{peers}"));
        LiveConfig::new(ClientConfig::from_file(self.ca.path("peers.toml"))?)
    }

    fn client(&self, policy: &str, peers: &[&str]) -> A2aHttpClient {
        local(&self.load(&self.gateway.url, policy, peers).unwrap())
    }

    fn callers(&self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.gateway.callers.lock().unwrap())
    }
}

fn local(live: &LiveConfig) -> A2aHttpClient {
    A2aHttpClient::new(live).with_routes(RouteCache::default()).with_resolver(Loopback)
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----", BASE64_STANDARD.encode(der))
}

#[tokio::test]
async fn each_peer_presents_its_own_certificate_on_its_own_connection() {
    let company = Company::start("h2").await;
    let other = company.ca.issue("other", &KeyPair::generate().unwrap());
    let peers = ["", &ME.replace("me.", "other."), "client_certificate = 'off'"];
    let client = company.client(&format!("{TRUSTING}\n{ME}"), &peers);
    for name in ["0", "1", "0", "1"] {
        client.peer(name).send("hi").await.unwrap();
    }
    client.peer("2").send("hi").await.unwrap_err();
    assert_eq!(
        (company.callers(), company.mock.calls().len()),
        (vec![company.me.clone(), other], 4)
    );
}

#[tokio::test]
async fn files_are_read_again_by_a_reload_and_never_by_a_call() {
    let company = Company::start("h2").await;
    let live = company.load(&company.gateway.url, TRUSTING, &[ME]).unwrap();
    let peer = local(&live).peer("0");
    peer.send("hi").await.unwrap();
    change(&live, |_| {});
    let renewed = company.ca.issue("me", &KeyPair::generate().unwrap());
    peer.send("hi").await.unwrap();
    assert_eq!(company.callers(), std::slice::from_ref(&company.me));
    change(&live, |_| {});
    peer.send("hi").await.unwrap();
    assert_eq!(company.callers(), [renewed]);
}

#[tokio::test]
async fn a_refused_handshake_says_what_was_wanted() {
    let stranger = Ca::new("Another CA");
    stranger.issue("me", &KeyPair::generate().unwrap());
    let foreign = ME.replace("me.", &stranger.path("me.").to_string_lossy());
    for protocol in ["h2", "http/1.1"] {
        let company = Company::start(protocol).await;
        let client = company.client(TRUSTING, &["", &foreign]);
        for (name, ours) in [("0", "is not set"), ("1", "was sent")] {
            let error = client.peer(name).card().await.unwrap_err().to_string();
            assert!(error.contains(ours) && error.contains("from Company CA"), "{error}");
        }
        let client = company.client("allow_private_addresses = true", &["ca = 'ca.pem'", ME]);
        client.peer("0").card().await.unwrap_err();
        let error = client.peer("1").card().await.unwrap_err();
        assert_eq!(error.kind(), &ErrorKind::Handshake(Handshake::UnknownCa));

        let misnamed = company.gateway.url.replace("agent", "other");
        let client = local(&company.load(&misnamed, TRUSTING, &[ME]).unwrap());
        let error = client.peer("0").card().await.unwrap_err();
        assert_eq!(error.kind(), &ErrorKind::Handshake(Handshake::InvalidCertificate));
    }
}

#[tokio::test]
async fn certificates_and_keys_work_as_people_save_them() {
    let company = Company::start("http/1.1").await;
    let (ca, other) = (&company.ca, Ca::new("Another CA"));
    let [root, other] = [ca, &other].map(|ca| std::fs::read_to_string(ca.path("ca.pem")).unwrap());
    let windows = |text: &str| format!("\u{feff}{}", text.trim().replace('\n', "\r\n"));
    ca.write("ca.pem", windows(&other) + &windows(&root));
    // PKCS#8 is a header of a fixed length, and then the key in its older form.
    for (algorithm, label, header) in [
        (&rcgen::PKCS_RSA_SHA256, "RSA PRIVATE KEY", 26),
        (&rcgen::PKCS_ECDSA_P256_SHA256, "EC PRIVATE KEY", 29),
        (&rcgen::PKCS_ED25519, "PRIVATE KEY", 0),
    ] {
        let key = KeyPair::generate_for(algorithm).unwrap();
        let der = ca.issue("me", &key);
        let all =
            [pem(label, &key.serialize_der()[header..]), root.clone(), pem("CERTIFICATE", &der)];
        ca.write("all.pem", windows(&all.join("\n")));
        ca.write("der.pem", &der);
        ca.write("der.key", key.serialize_der());
        let inline = format!("'''\n{}'''", all.join("\n").replace('\n', "\n  "));
        for cert in ["'all.pem'", "'der.pem', key = 'der.key'", &inline] {
            let peer = format!("client_certificate = {{ cert = {cert} }}");
            company.client(TRUSTING, &[&peer]).peer("0").card().await.unwrap();
            assert_eq!(company.callers(), std::slice::from_ref(&der));
        }
    }
}

#[tokio::test]
async fn a_mistake_names_its_file_or_field_and_no_secret() {
    let (company, key) = (Company::start("h2").await, KeyPair::generate().unwrap());
    company.ca.issue("other", &key);
    company.ca.write("locked.key", pem("ENCRYPTED PRIVATE KEY", b"locked"));
    let bare = BASE64_STANDARD.encode(key.serialize_der());
    for (setting, cause) in [
        ("ca = 'missing.pem'".to_owned(), "missing.pem: "),
        ("ca = 'other.key'".into(), "other.key must hold X.509"),
        (ME.replace("me.key", "other.key"), "other.key holds a key that matches no"),
        (ME.replace("me.key", "locked.key"), "locked.key holds an encrypted key"),
        (ME.replace("me.key", "ca.pem"), "ca.pem must hold an RSA"),
        (ME.replace("me.key", &bare), "client_certificate.key"),
        (ME.replace("key =", "kye ="), "write it as"),
        ("proxy = 'socks5://me:hunter2@proxy.test:1'".into(), "SOCKS"),
        ("proxy = 'http://me:12/hunter2@proxy.test:1'".into(), "percent-encoded"),
        ("proxy = 'http://me:${A2A_CACHE_TEST_UNSET}@proxy.test'".into(), "UNSET is not set"),
        ("proxy = 'on'".into(), r#""off", "env" or"#),
    ] {
        for (policy, peer) in [(&*setting, ""), ("", &*setting)] {
            let error = company.load(&company.gateway.url, policy, &[peer]).unwrap_err();
            let shown = format!("{error} {error:?}");
            assert!(error.to_string().contains(cause), "{error}");
            assert!(!shown.contains("hunter2") && !shown.contains(&bare[50..90]), "{shown}");
        }
    }
}

#[tokio::test]
async fn private_addresses_are_allowed_for_one_peer_alone() {
    let company = Company::start("h2").await;
    for policy in [false, true] {
        let peers = ["allow_private_addresses = true", "allow_private_addresses = false", ""];
        let settings = format!("ca = 'ca.pem'\n{ME}\nallow_private_addresses = {policy}");
        let client = company.client(&settings, &peers);
        for (name, is_allowed) in [("0", true), ("1", false), ("2", policy)] {
            let refusal = ErrorKind::Refused(Refusal::Private([127, 0, 0, 1].into()));
            let error = client.peer(name).send("hi").await.err().map(|error| error.kind().clone());
            assert_eq!(error, (!is_allowed).then_some(refusal));
        }
    }
}

#[test]
fn calls_go_through_their_own_proxy_whose_password_is_never_shown() {
    isolated(&[("PASSWORD", "hunter2%40")], || {
        let logs = Logs::capture();
        Runtime::new().unwrap().block_on(async {
            let (company, proxy) =
                (Company::start("h2").await, ForwardProxy::start("me:hunter2@").await);
            let right = format!("proxy = 'http://me:${{PASSWORD}}@proxy.test:{}'", proxy.port);
            let wrong = right.replace("${PASSWORD}", "hunter2-old");
            let plain = company.mock.url.replace("127.0.0.1", "agent.test");
            for (url, method) in
                [(&company.gateway.url, "CONNECT agent"), (&plain, "GET http://agent")]
            {
                company.mock.lists(vec![interface(url, "")]);
                let peers = ["", &wrong, "proxy = 'off'\nallow_private_addresses = true"];
                let live =
                    company.load(url, &format!("ca = 'ca.pem'\n{ME}\n{right}"), &peers).unwrap();
                let client = local(&live);
                client.peer("0").send("hi").await.unwrap();
                client.peer("2").send("hi").await.unwrap();
                let error = client.peer("1").send("hi").await.unwrap_err();
                assert!(
                    error.status() == Some(407) || error.to_string().contains("proxy auth"),
                    "{error}"
                );
                let requests = std::mem::take(&mut *proxy.requests.lock().unwrap());
                assert!(requests.len() == 1 && requests[0].starts_with(method), "{requests:?}");
                let shown = format!("{error} {error:?} {live:?} {}", logs.text());
                assert!(
                    !shown.contains("hunter2")
                        && !shown.contains(&BASE64_STANDARD.encode("me:hunter"))
                );
            }
        });
    });
}

#[test]
fn the_usual_variables_count_only_when_asked_for() {
    let runtime = Runtime::new().unwrap();
    if !is_child() {
        let proxy = runtime.block_on(ForwardProxy::start("me:hunter2"));
        let mut command = child();
        for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
            command.env_remove(name).env_remove(name.to_uppercase());
        }
        command.env("HTTPS_PROXY", format!("me:hunter2@127.0.0.1:{}", proxy.port));
        command.env("ALL_PROXY", "socks5://me:hunter2@127.0.0.1:1");
        let output = command.env("NO_PROXY", "direct.test").output().unwrap();
        assert!(output.status.success(), "{output:?}");
        return assert_eq!(proxy.requests.lock().unwrap().len(), 1);
    }
    runtime.block_on(async {
        let company = Company::start("h2").await;
        let client = company.client(&format!("ca = 'ca.pem'\n{ME}"), &["proxy = 'env'"]);
        client.peer("0").send("hi").await.unwrap();

        let plain =
            local(&company.load("http://plain.test", TRUSTING, &["proxy = 'env'"]).unwrap());
        let error = plain.peer("0").card().await.unwrap_err().to_string();
        assert!(error.contains("SOCKS") && !error.contains("hunter2"), "{error}");

        let closed = format!("https://direct.test:{}", free_port());
        let client = local(&company.load(&closed, TRUSTING, &["", "proxy = 'env'"]).unwrap());
        for (name, has_advice) in [("0", true), ("1", false)] {
            let error = client.peer(name).card().await.unwrap_err().to_string();
            assert_eq!(error.contains("HTTPS_PROXY is set"), has_advice, "{error}");
            assert!(!error.contains("hunter2"));
        }
    });
}

//! A company's network: a private CA, a TLS gateway that demands a certificate, and a forward proxy.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy, copy_bidirectional, sink};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

/// A CA, and a folder with its `ca.pem` and what it has issued.
pub struct Ca {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Ca {
    /// A CA with this common name.
    #[must_use]
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let ca = Self { issuer, folder: TempDir::new().unwrap() };
        ca.write("ca.pem", ca.issuer.pem());
        ca
    }

    /// The path of a file in its folder.
    #[must_use]
    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    /// Writes a file in its folder.
    pub fn write(&self, file: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(file), content).unwrap();
    }

    /// Issues a certificate for `key`, as `{name}.pem` and `{name}.key`, and returns its DER.
    #[expect(clippy::must_use_candidate, reason = "most callers want only the files")]
    pub fn issue(&self, name: &str, key: &KeyPair) -> Vec<u8> {
        let params = CertificateParams::new([name.to_owned()]).unwrap();
        let certificate = params.signed_by(key, &self.issuer).unwrap();
        self.write(&format!("{name}.pem"), certificate.pem());
        self.write(&format!("{name}.key"), key.serialize_pem());
        certificate.der().to_vec()
    }
}

/// Serves TLS as `agent.test` in front of a plain server, to callers with a certificate from the CA.
pub struct TlsGateway {
    /// Its URL.
    pub url: String,
    /// The certificate of each connection.
    pub callers: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl TlsGateway {
    /// A gateway to the server at `behind`, which offers one protocol: `h2` or `http/1.1`.
    pub async fn start(ca: &Ca, behind: &str, protocol: &str) -> Self {
        let (key, mut roots) = (KeyPair::generate().unwrap(), RootCertStore::empty());
        roots.add(ca.issuer.der().clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier.build().unwrap())
            .with_single_cert(
                vec![ca.issue("agent.test", &key).into()],
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )
            .unwrap();
        config.alpn_protocols = vec![protocol.into()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let callers = Arc::<Mutex<Vec<Vec<u8>>>>::default();
        let (seen, behind) = (callers.clone(), behind.replace("http://", ""));
        let port = serve(move |tcp| {
            let (accept, seen, behind) = (acceptor.accept(tcp), seen.clone(), behind.clone());
            async move {
                let mut tls = match accept.into_fallible().await {
                    Ok(tls) => tls,
                    Err((_, mut tcp)) => return copy(&mut tcp, &mut sink()).await.map(drop),
                };
                seen.lock().unwrap().push(tls.get_ref().1.peer_certificates().unwrap()[0].to_vec());
                copy_bidirectional(&mut tls, &mut TcpStream::connect(behind).await?).await.map(drop)
            }
        });
        Self { url: format!("https://agent.test:{}", port.await), callers }
    }
}

/// An HTTP proxy that demands a password, and takes every host name to mean this machine.
pub struct ForwardProxy {
    /// Its port on 127.0.0.1.
    pub port: u16,
    /// The first request line of each connection that it let through.
    pub requests: Arc<Mutex<Vec<String>>>,
}

impl ForwardProxy {
    /// A proxy for callers who give `login`, which is `user:password`.
    pub async fn start(login: &str) -> Self {
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let (seen, expected) = (requests.clone(), BASE64_STANDARD.encode(login));
        let port = serve(move |tcp| {
            let (seen, expected) = (seen.clone(), expected.clone());
            async move {
                let (mut caller, mut head) = (BufReader::new(tcp), String::new());
                while caller.read_line(&mut head).await? > 2 {}
                if !head.contains(&format!("Basic {expected}\r\n")) {
                    // Like a careless proxy's error page, this repeats the request.
                    let length = head.len();
                    let refusal =
                        format!("HTTP/1.1 407 No\r\ncontent-length: {length}\r\n\r\n{head}");
                    return caller.write_all(refusal.as_bytes()).await;
                }
                let line = head.lines().next().unwrap();
                seen.lock().unwrap().push(line.to_owned());
                let port = line.rsplit_once(':').unwrap().1.split(['/', ' ']).next().unwrap();
                let mut server = TcpStream::connect(format!("127.0.0.1:{port}")).await?;
                if line.starts_with("CONNECT") {
                    caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                } else {
                    server.write_all(head.as_bytes()).await?;
                }
                copy_bidirectional(&mut caller, &mut server).await.map(drop)
            }
        });
        Self { port: port.await, requests }
    }
}

/// Hands each connection to `handle`, and returns the port.
async fn serve<F>(handle: impl Fn(TcpStream) -> F + Send + 'static) -> u16
where
    F: Future<Output = std::io::Result<()>> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((tcp, _)) = listener.accept().await {
            tokio::spawn(handle(tcp));
        }
    });
    port
}

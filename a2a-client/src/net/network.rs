//! How a peer is reached, and which addresses a call may go to.
//!
//! Host names are checked by the resolver of the HTTP client itself, so the addresses that were
//! checked are the ones connected to.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;

use sha2::{Digest, Sha256};
use url::{Host, Url};

use super::proxy::Proxy;
use crate::{Certificates, Identity, Proxies};

/// The proxy and certificates of one peer. Clones are cheap.
#[derive(Clone, Debug, Default)]
pub struct Network(pub(crate) Arc<Settings>);

#[derive(Debug, Default)]
pub(crate) struct Settings {
    pub proxies: Option<Arc<Proxies>>,
    pub ca: Option<Certificates>,
    pub identity: Option<Identity>,
    /// A digest of `ca` and of the chain of `identity`.
    pub certificates: [u8; 32],
}

impl Network {
    /// Calls go through `proxies`, trust `ca` beside the system's CAs, and present `identity`.
    #[must_use]
    pub fn new(
        proxies: Option<Arc<Proxies>>,
        ca: Option<Certificates>,
        identity: Option<Identity>,
    ) -> Self {
        let mut digest = Sha256::new();
        for list in [ca.as_ref().map(|ca| &ca.0), identity.as_ref().map(|own| &own.key.cert)] {
            digest.update(list.map_or(0, Vec::len).to_be_bytes());
            list.into_iter().flatten().for_each(|one| digest.update(Sha256::digest(one)));
        }
        Self(Arc::new(Settings { proxies, ca, identity, certificates: digest.finalize().into() }))
    }

    /// What keeps calls to `url` apart from those on another network: the client certificate says who is
    /// calling, and behind another proxy a name may be another agent's.
    #[must_use]
    pub fn identity(&self, url: &Url) -> Option<String> {
        let certificate = self.0.identity.as_ref().map(|identity| identity.digest.clone());
        let proxy = self.proxy_for(url).map(|proxy| proxy.url.to_string());
        certificate.into_iter().chain(proxy).reduce(|both, proxy| format!("{both} {proxy}"))
    }

    pub(crate) fn proxy_for(&self, url: &Url) -> Option<Proxy> {
        self.0.proxies.as_ref()?.choose(url)
    }

    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.0.proxies.iter().flat_map(|proxies| proxies.secrets())
    }
}

/// Why an address is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// A host name leads into a private network.
    #[error(
        "its host name resolves to the private address {0}; to allow that, set the peer's `allow_private_addresses`, or `policy.allow_private_addresses` for all"
    )]
    Private(IpAddr),
    /// A link-local, multicast, reserved or cloud metadata address.
    #[error("{0} is a link-local or reserved address, which is never allowed")]
    Reserved(IpAddr),
    /// A credential would cross the internet unencrypted.
    #[error("its credential would travel over plain HTTP to the public address {0}; use https")]
    PlainHttp(IpAddr),
    /// A credential would travel unencrypted to a host name whose address only the proxy knows.
    #[error(
        "its credential would travel over plain HTTP through a proxy; use https, or set the peer's `proxy` to \"off\""
    )]
    PlainHttpThroughProxy,
    /// The environment names a SOCKS proxy for the address.
    #[error(
        "the environment names a SOCKS proxy for it, which is not supported; set HTTPS_PROXY or HTTP_PROXY, or add the host to NO_PROXY"
    )]
    SocksProxy,
}

/// The future of [`Resolve::resolve`].
pub type Resolving = Pin<Box<dyn Future<Output = io::Result<Vec<IpAddr>>> + Send>>;

/// Finds the addresses of a host name, in place of the system's resolver.
pub trait Resolve: Send + Sync + 'static {
    /// The addresses of `host`. The policy is applied to them afterwards.
    fn resolve(&self, host: &str) -> Resolving;
}

pub(crate) struct System;

impl Resolve for System {
    fn resolve(&self, host: &str) -> Resolving {
        let lookup = tokio::net::lookup_host((host.to_owned(), 0));
        Box::pin(async { Ok(lookup.await?.map(|address| address.ip()).collect()) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Class {
    Public,
    Private,
    Reserved,
}

fn classify(address: IpAddr) -> Class {
    match address {
        IpAddr::V4(address) => match address.octets() {
            [0 | 224.., ..] | [169, 254, ..] | [100, 100, 100, 200] | [192, 0, 0, _] => {
                Class::Reserved
            }
            [10 | 127, ..]
            | [172, 16..=31, ..]
            | [192, 168, ..]
            | [100, 64..=127, ..]
            | [198, 18 | 19, ..] => Class::Private,
            _ => Class::Public,
        },
        IpAddr::V6(Ipv6Addr::LOCALHOST) => Class::Private,
        IpAddr::V6(address) => match address.segments() {
            // Mapped, compatible, NAT64 and 6to4 addresses each stand for an IPv4 one.
            [0, 0, 0, 0, 0, 0 | 0xFFFF, high, low]
            | [0x64, 0xFF9B, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => {
                classify(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
            }
            [0xFE80..=0xFEBF | 0xFF00.., ..] | [0xFD00, 0xEC2, ..] => Class::Reserved,
            [0xFC00..=0xFDFF | 0xFEC0..=0xFEFF, ..] | [0x64, 0xFF9B, ..] => Class::Private,
            _ => Class::Public,
        },
    }
}

/// The kinds of address that a request may go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AllowedAddresses {
    private: bool,
    public: bool,
}

impl AllowedAddresses {
    /// What a request to `url` may connect to. A literal address is checked here, as it is never resolved.
    pub(crate) fn of(
        url: &Url,
        has_credential: bool,
        allow_private: bool,
    ) -> Result<Self, Refusal> {
        let public = !has_credential || url.scheme() == "https";
        let literal = match url.host() {
            Some(Host::Ipv4(address)) => IpAddr::from(address),
            Some(Host::Ipv6(address)) => IpAddr::from(address),
            host => {
                return Ok(Self {
                    private: allow_private || host == Some(Host::Domain("localhost")),
                    public,
                });
            }
        };
        let allowed = Self { private: true, public };
        allowed.admit(literal).map(|()| allowed)
    }

    /// What a request to `url` may connect to as its `proxy`, which may be private. The proxy resolves
    /// the host of `url`, so only a literal address can be checked.
    pub(crate) fn through(proxy: &Url, url: &Url, has_credential: bool) -> Result<Self, Refusal> {
        let is_exposed = !Self::of(url, has_credential, true)?.public;
        if is_exposed && url.domain().is_some() {
            return Err(Refusal::PlainHttpThroughProxy);
        }
        Self::of(proxy, is_exposed, true)
    }

    fn admit(self, address: IpAddr) -> Result<(), Refusal> {
        match classify(address) {
            Class::Reserved => Err(Refusal::Reserved(address)),
            Class::Private if !self.private => Err(Refusal::Private(address)),
            Class::Public if !self.public => Err(Refusal::PlainHttp(address)),
            Class::Private | Class::Public => Ok(()),
        }
    }

    /// The addresses that are admitted or, if none is, why the first is not.
    fn sift(self, mut addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, Refusal> {
        let first = addresses.first().map_or(Ok(()), |address| self.admit(*address));
        addresses.retain(|address| self.admit(*address).is_ok());
        if addresses.is_empty() { first.map(|()| addresses) } else { Ok(addresses) }
    }
}

pub(crate) struct CheckingResolver {
    pub resolver: Arc<dyn Resolve>,
    pub allowed: AllowedAddresses,
}

impl reqwest::dns::Resolve for CheckingResolver {
    fn resolve(&self, name: reqwest::dns::Name) -> reqwest::dns::Resolving {
        let (resolving, allowed) = (self.resolver.resolve(name.as_str()), self.allowed);
        Box::pin(async move {
            let addresses = allowed.sift(resolving.await?)?.into_iter();
            Ok(Box::new(addresses.map(|address| SocketAddr::new(address, 0)))
                as reqwest::dns::Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip(text: &str) -> IpAddr {
        text.parse().unwrap()
    }

    fn reach(
        url: &str,
        has_credential: bool,
        allow_private: bool,
    ) -> Result<AllowedAddresses, Refusal> {
        AllowedAddresses::of(&url.parse().unwrap(), has_credential, allow_private)
    }

    #[test]
    fn addresses_are_classified_in_every_spelling() {
        let private = "127.0.0.1 10.1.2.3 172.31.0.1 192.168.1.1 100.64.0.1 ::1 fd12::1 ::ffff:10.0.0.1 2002:a00:1::";
        let reserved = "169.254.169.254 0.0.0.0 255.255.255.255 224.0.0.1 100.100.100.200 :: fe80::1 ff02::1 \
                        fd00:ec2::254 ::ffff:169.254.1.1 64:ff9b::a9fe:a9fe";
        let public =
            "203.0.113.7 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:203.0.113.7 64:ff9b::cb00:7107";
        for (class, addresses) in
            [(Class::Private, private), (Class::Reserved, reserved), (Class::Public, public)]
        {
            for address in addresses.split(' ') {
                assert_eq!(classify(ip(address)), class, "{address}");
            }
        }
    }

    #[test]
    fn a_literal_private_address_is_allowed_and_a_link_local_one_never() {
        for url in ["http://10.0.0.1", "http://[::1]:80", "http://0x7f.1"] {
            assert!(reach(url, true, false).is_ok(), "{url}");
        }
        for url in [
            "http://169.254.169.254",
            "https://2852039166",
            "http://[::ffff:a9fe:a9fe]",
            "http://[fe80::1]",
        ] {
            assert!(matches!(reach(url, false, true), Err(Refusal::Reserved(_))), "{url}");
        }
    }

    #[test]
    fn no_credential_goes_over_plain_http_to_a_public_address() {
        let public = ip("203.0.113.7");
        assert_eq!(reach("http://203.0.113.7", true, true), Err(Refusal::PlainHttp(public)));
        assert!(
            reach("https://203.0.113.7", true, false).is_ok()
                && reach("http://203.0.113.7", false, false).is_ok()
        );
        for url in ["http://agent.example", "http://localhost"] {
            assert_eq!(
                reach(url, true, true).unwrap().sift(vec![public]),
                Err(Refusal::PlainHttp(public))
            );
        }
    }

    #[test]
    fn a_proxy_is_no_way_around_the_guard() {
        let through = |proxy: &str, url: &str| {
            AllowedAddresses::through(&proxy.parse().unwrap(), &url.parse().unwrap(), true).err()
        };
        let (reserved, public) = (ip("169.254.1.1"), ip("203.0.113.7"));
        for (proxy, url, refusal) in [
            ("http://10.0.0.1", "https://169.254.1.1", Some(Refusal::Reserved(reserved))),
            ("http://169.254.1.1", "https://a.test", Some(Refusal::Reserved(reserved))),
            ("http://10.0.0.1", "http://203.0.113.7", Some(Refusal::PlainHttp(public))),
            ("http://203.0.113.7", "http://10.0.0.1", Some(Refusal::PlainHttp(public))),
            ("http://10.0.0.1", "http://a.test", Some(Refusal::PlainHttpThroughProxy)),
            ("http://203.0.113.7", "https://a.test", None),
            ("http://10.0.0.1", "http://10.0.0.2", None),
        ] {
            assert_eq!(through(proxy, url), refusal, "{url} through {proxy}");
        }
    }

    #[test]
    fn a_name_keeps_only_the_addresses_that_are_allowed() {
        let all = || vec![ip("10.0.0.1"), ip("169.254.1.1"), ip("203.0.113.7")];
        let sift = |allow_private| {
            reach("https://agent.example", true, allow_private).unwrap().sift(all())
        };
        assert_eq!(sift(false), Ok(vec![all()[2]]));
        assert_eq!(sift(true), Ok(vec![all()[0], all()[2]]));
    }
}

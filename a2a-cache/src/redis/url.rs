//! From a URL to the servers that it names. Errors never repeat the URL, which may hold a password.

use redis::{ConnectionInfo, IntoConnectionInfo};

use crate::error::Error;

pub(super) enum Servers {
    Single(ConnectionInfo),
    Sentinel {
        sentinels: Vec<ConnectionInfo>,
        service: String,
        /// The master's settings, with the address of a sentinel in place of its own.
        master: ConnectionInfo,
    },
    Cluster(Vec<ConnectionInfo>),
}

const SCHEMES: &str =
    "start it with redis://, rediss://, unix://, redis+sentinel:// or redis+cluster://";

pub(super) fn parse(url: &str) -> Result<Servers, Error> {
    let (scheme, rest) = url.trim().split_once("://").ok_or_else(|| Error::url(SCHEMES))?;
    let scheme = scheme.to_ascii_lowercase();
    let (base, mode) = scheme.split_once('+').unwrap_or((&scheme, ""));
    match (base, mode) {
        ("unix", "") | ("redis" | "valkey", "unix") => single(url.trim()).map(Servers::Single),
        ("redis" | "rediss" | "valkey" | "valkeys", "" | "cluster" | "sentinel") => {
            let parts = Parts::split(base, rest)?;
            match mode {
                "cluster" => parts.cluster(),
                "sentinel" => parts.sentinel(),
                _ if parts.hosts.contains(',') => Err(Error::url(
                    "for several hosts, write redis+cluster:// or redis+sentinel://",
                )),
                _ => single(url.trim()).map(Servers::Single),
            }
        }
        _ => Err(Error::url(SCHEMES)),
    }
}

fn single(url: &str) -> Result<ConnectionInfo, Error> {
    let parsed = url::Url::parse(url).map_err(|error| Error::url(error.to_string()))?;
    let known = |name: &str| {
        name == "protocol" || (!parsed.has_host() && ["db", "user", "pass"].contains(&name))
    };
    if !parsed.query_pairs().all(|(name, _)| known(&name)) {
        return Err(Error::url(
            "it has an unknown parameter; write redis://user:password@host:6379/0",
        ));
    }
    let info = parsed.into_connection_info().map_err(|error| Error::url(error.to_string()))?;
    let tcp = info.tcp_settings().clone().set_nodelay(true);
    // Telling Redis the library's name would cost each new connection a round trip.
    let settings = info.redis_settings().clone().set_skip_set_lib_name();
    Ok(info.set_tcp_settings(tcp).set_redis_settings(settings))
}

/// `base://credentials@hosts/path?query`, where `hosts` may be a list.
struct Parts<'a> {
    base: &'a str,
    credentials: &'a str,
    hosts: &'a str,
    path: &'a str,
    query: &'a str,
}

impl<'a> Parts<'a> {
    fn split(base: &'a str, rest: &'a str) -> Result<Self, Error> {
        let (credentials, address) = rest.rsplit_once('@').unwrap_or(("", rest));
        // Read as a URL, part of such a password would become a host name, and reach the logs.
        if credentials.contains(['/', '?', '#']) {
            return Err(Error::url(
                "percent-encode the /, ?, # and @ in its passwords, a sentinel's too",
            ));
        }
        let (address, query) = address.split_once('?').unwrap_or((address, ""));
        let (hosts, path) = address.split_once('/').unwrap_or((address, ""));
        Ok(Self { base, credentials, hosts, path: path.trim_end_matches('/'), query })
    }

    fn nodes(
        &self,
        credentials: &str,
        database: &str,
        port: u16,
    ) -> Result<Vec<ConnectionInfo>, Error> {
        let node = |host: &str| {
            let has_port = host.rsplit(']').next().is_some_and(|end| end.contains(':'));
            let port = if has_port { String::new() } else { format!(":{port}") };
            single(&format!("{}://{credentials}@{host}{port}/{database}", self.base))
        };
        self.hosts.split(',').map(str::trim).map(node).collect()
    }

    fn cluster(&self) -> Result<Servers, Error> {
        if !matches!((self.path, self.query), ("" | "0", "")) {
            return Err(Error::url("a cluster takes no database number and no parameters"));
        }
        self.nodes(self.credentials, "", 6379).map(Servers::Cluster)
    }

    fn sentinel(&self) -> Result<Servers, Error> {
        let (service, database) = self.path.split_once('/').unwrap_or((self.path, ""));
        if service.is_empty() {
            return Err(Error::url("name the master, as in redis+sentinel://host1,host2/mymaster"));
        }
        let (mut user, mut password) = ("", "");
        for parameter in self.query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("sentinel_user", value)) => user = value,
                Some(("sentinel_password", value)) => password = value,
                _ => {
                    return Err(Error::url(
                        "its parameters may be sentinel_user and sentinel_password",
                    ));
                }
            }
        }
        Ok(Servers::Sentinel {
            sentinels: self.nodes(&format!("{user}:{password}"), "", 26379)?,
            service: percent_encoding::percent_decode_str(service).decode_utf8_lossy().into_owned(),
            master: self.nodes(self.credentials, database, 26379)?.swap_remove(0),
        })
    }
}

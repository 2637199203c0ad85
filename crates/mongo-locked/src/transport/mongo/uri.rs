//! Takes the URI that an application already gives to Node's driver, which accepts more than Rust's.

use percent_encoding::percent_decode_str;

use mongo_locked_core::error::{Error, Result};
use mongo_locked_spec::limits;

/// Options that tune the application's own traffic, or that locking overrides anyway.
const IRRELEVANT: &[&str] = &[
    "autoselectfamily",
    "autoselectfamilyattempttimeout",
    "bsonregexp",
    "checkkeys",
    "compressors",
    "enableutf8validation",
    "family",
    "forceserverobjectid",
    "fsync",
    "ignoreundefined",
    "j",
    "journal",
    "keepalive",
    "keepaliveinitialdelay",
    "maxconnecting",
    "maxpoolsize",
    "maxstalenessseconds",
    "minheartbeatfrequencyms",
    "mininternalbuffersize",
    "minpoolsize",
    "mongodblogmaxdocumentlength",
    "mongodblogpath",
    "monitorcommands",
    "name",
    "nodelay",
    "promotebuffers",
    "promotelongs",
    "promotevalues",
    "raw",
    "readconcernlevel",
    "readpreference",
    "readpreferencetags",
    "retryreads",
    "retrywrites",
    "serializefunctions",
    "serverselectiontimeoutms",
    "sockettimeoutms",
    "timeoutms",
    "usebigint64",
    "usenewurlparser",
    "useunifiedtopology",
    "uuidrepresentation",
    "w",
    "waitqueuetimeoutms",
    "writeconcern",
    "wtimeout",
    "wtimeoutms",
    "zlibcompressionlevel",
];

/// Security options that the Rust driver cannot honour. Dropping one would change what is trusted.
const UNSUPPORTED: &[&str] = &[
    "tlsallowinvalidhostnames",
    "tlscrlfile",
    "tlsdisablecertificaterevocationcheck",
    "tlsdisableocspendpointcheck",
];

/// The Rust driver refuses anything faster.
const FASTEST_HEARTBEAT_MS: u64 = 500;

/// Room for the hosts of the largest replica set and a token of several kilobytes.
const MAX_URI_BYTES: usize = 32 * 1024;
/// More than a name in DNS with its port, or the percent-encoded path of a socket, can have.
const MAX_HOST_BYTES: usize = 512;
/// The server ends the handshake over a longer one, which would look like an outage.
const MAX_APP_NAME_BYTES: usize = 128;
/// For an option that is neither a secret nor the path of a file.
const MAX_OPTION_BYTES: usize = 512;
/// No option has a longer name, so one that does is cut short in a message.
const MAX_NAME_BYTES: usize = 64;
const MAX_MESSAGE_CHARACTERS: usize = 400;

/// The URI for Node's driver, where that stands in for Rust's. It must not send in the clear what Rust's would encrypt.
pub(crate) fn for_node(uri: &str) -> Result<String> {
    let tls = if tls_implied_by(uri).is_some() { "&tls=true" } else { "" };
    Ok(adapt(uri, |_| true)? + tls)
}

/// A driver may quote the part of the URI that it could not read.
pub(crate) fn without_secrets(error: &Error, uri: &str) -> Error {
    let message = secrets(uri).fold(error.to_string(), |message, secret| message.replace(secret, "***"));
    let masked = match message.char_indices().nth(MAX_MESSAGE_CHARACTERS) {
        Some((end, _)) => Error::new(error.kind(), format!("{}...", &message[..end])),
        None => Error::new(error.kind(), message),
    };
    // The source cannot be masked, so it stays only if the URI has nothing that could be a secret.
    if uri.contains('@') || secrets(uri).next().is_some() { masked } else { masked.with_source_of(error) }
}

/// Such as `db1:27017,db2:27017`. Show it only once the URI has been parsed, or part of a password may pass for a host.
pub(crate) fn hosts(uri: &str) -> &str {
    let authority = uri.split(['/', '?']).nth(2).unwrap_or_default();
    authority.rsplit('@').next().unwrap_or_default()
}

/// The option that turns TLS on without saying so, such as `tlsCAFile`. Node's driver would leave TLS off, but to
/// follow it would send in the clear what the option means to have encrypted.
pub(crate) fn tls_implied_by(uri: &str) -> Option<String> {
    implying_tls(uri).iter().find(|option| !option.is_false()).map(|option| option.name.to_owned())
}

/// The options for which Rust's driver would turn TLS on, and Node's would not.
fn implying_tls(uri: &str) -> Vec<UriOption<'_>> {
    let query = UriOptions::of(uri);
    if uri.starts_with("mongodb+srv://") || query.get("tls").or(query.get("ssl")).is_some() {
        return Vec::new();
    }
    let implies = |option: &UriOption| option.key.starts_with("tls") && !UNSUPPORTED.contains(&&*option.key);
    query.0.into_iter().filter(implies).collect()
}

/// An option that is `false` asks for nothing, so neither driver's reading of it can be taken for the author's.
fn check_tls_is_clear(uri: &str) -> Result<()> {
    match (implying_tls(uri).first(), tls_implied_by(uri)) {
        (Some(UriOption { name, .. }), None) => Err(Error::invalid(format!(
            "the URI option {name}=false is ambiguous by itself, since it turns TLS on in Rust's driver and not in \
             Node's: add tls=true, or tls=false if the server has no TLS"
        ))),
        _ => Ok(()),
    }
}

/// The database that the URI names, if any. Fails if the two drivers would not agree on it.
pub(crate) fn database(uri: &str) -> Result<Option<String>> {
    let for_node = uri.split('#').next().unwrap_or(uri);
    if database_as_typed(uri) == database_as_typed(for_node) {
        return Ok(
            database_as_typed(uri).map(|name| percent_decode_str(name).decode_utf8_lossy().into_owned())
        );
    }
    Err(Error::invalid(
        "the URI has a # before the end of its database's name. Node's driver stops reading there and Rust's does not, \
         so they would lock in different databases. Name the database with the option database (--database in the \
         shell), or write the # as %23 if it is part of the name",
    ))
}

/// As in Node's driver, a database in the path wins over `dbName`.
fn database_as_typed(uri: &str) -> Option<&str> {
    let path = path_of(uri.split('?').next().unwrap_or(uri));
    [Some(path), UriOptions::of(uri).get("dbname")].into_iter().flatten().find(|name| !name.is_empty())
}

/// For an error from the first command. By itself Node's driver would not have tried TLS, so the URI may work elsewhere.
pub(super) fn blame_option(error: Error, implied_by: Option<&str>) -> Error {
    match implied_by {
        Some(option) if error.is_transient() && !error.is_lasting() => error.noting(format_args!(
            "the URI option {option} turned TLS on, so if the server has none, add tls=false"
        )),
        _ => error,
    }
}

struct UriOptions<'a>(Vec<UriOption<'a>>);

struct UriOption<'a> {
    /// As it was typed.
    name: &'a str,
    /// In lower case.
    key: String,
    value: &'a str,
}

impl UriOption<'_> {
    fn is_false(&self) -> bool {
        self.value.eq_ignore_ascii_case("false")
    }
}

impl<'a> UriOptions<'a> {
    fn of(uri: &'a str) -> Self {
        let option = |text: &'a str| {
            let (name, value) = text.split_once('=').unwrap_or((text, ""));
            UriOption { name, key: name.to_ascii_lowercase(), value }
        };
        let query = uri.split_once('?').map_or("", |(_, query)| query);
        Self(query.split('&').filter(|text| !text.is_empty()).map(option).collect())
    }

    fn get(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find(|option| option.key == key).map(|option| option.value)
    }

    /// The value with which the Rust driver does what Node's would, or `None` to leave the option out.
    fn translate(&self, option @ UriOption { key, value, .. }: &UriOption) -> Option<String> {
        let any_is = |keys: [&str; 2], value| keys.iter().any(|key| self.get(key) == Some(value));
        match key.as_str() {
            key if key == "dbname" || IRRELEVANT.contains(&key) => None,
            key if UNSUPPORTED.contains(&key) && option.is_false() => None,
            key if key != "tls" && key.starts_with("tls") && any_is(["tls", "ssl"], "false") => None,
            // Where any certificate will do, so will any host name.
            "tlsallowinvalidhostnames" if any_is(["tlsallowinvalidcertificates", "tlsinsecure"], "true") => {
                None
            }
            "authmechanism" => match value.to_ascii_uppercase().as_str() {
                "DEFAULT" => None,
                short @ ("AWS" | "OIDC" | "X509") => Some(format!("MONGODB-{short}")),
                mechanism => Some(mechanism.to_owned()),
            },
            "heartbeatfrequencyms" if value.parse().is_ok_and(|ms: u64| ms < FASTEST_HEARTBEAT_MS) => {
                Some(FASTEST_HEARTBEAT_MS.to_string())
            }
            _ => Some((*value).to_owned()),
        }
    }
}

/// The URI without the options that play no part, once it has passed the checks that every driver needs.
pub(super) fn adapt(uri: &str, driver_knows: fn(&str) -> bool) -> Result<String> {
    check_scheme(uri)?;
    check_length("the URI", uri.len(), MAX_URI_BYTES)?;
    let (base, query) = (uri.split('?').next().unwrap_or(uri), UriOptions::of(uri));
    // The driver would take the start of such a password for a host and a port, and might show it.
    if query.0.iter().any(|option| option.name.contains('@')) {
        return Err(Error::invalid("the URI's user name and password must be percent-encoded"));
    }
    hosts(uri)
        .split(',')
        .try_for_each(|host| check_length("a host in the URI", host.len(), MAX_HOST_BYTES))?;
    let may_be_in_password = uri.contains('@') && !base.contains('@');
    let mut kept = Vec::new();
    for option in &query.0 {
        let Some(value) = query.translate(option) else { continue };
        let text = format!("{}={value}", option.name);
        let subject = match option.name {
            _ if may_be_in_password => "the URI option (hidden: it may be part of a password)".to_owned(),
            name if name.len() > MAX_NAME_BYTES => format!("the URI option {}", limits::quoted(name)),
            name => format!("the URI option {name}"),
        };
        if !driver_knows(&text) || UNSUPPORTED.contains(&&*option.key) {
            return Err(Error::invalid(format!("{subject} is not supported")));
        }
        check_length(&subject, percent_decode_str(&value).count(), longest_value_of(&option.key))?;
        kept.push(text);
    }
    check_tls_is_clear(uri)?;
    let base = match database_as_typed(uri) {
        Some(database) if path_of(base).is_empty() => {
            format!("{}/{database}", base.strip_suffix('/').unwrap_or(base))
        }
        _ => base.to_owned(),
    };
    // The driver would refuse some names without saying why. An `@` may mean that the name is part of a password.
    if !path_of(&base).is_empty() && !path_of(uri).contains('@') {
        limits::check_database(&percent_decode_str(path_of(&base)).decode_utf8_lossy())?;
    }
    // Node's driver would stop reading at a `#`, and so miss the options.
    let (start, path) = base.split_at(base.len() - path_of(&base).len());
    let base = format!("{start}{}", path.replace('#', "%23"));
    Ok(if kept.is_empty() { base } else { format!("{base}?{}", kept.join("&")) })
}

fn longest_value_of(key: &str) -> usize {
    match key {
        "appname" => MAX_APP_NAME_BYTES,
        key if is_secret(key) || key.ends_with("file") => MAX_URI_BYTES,
        _ => MAX_OPTION_BYTES,
    }
}

/// Gives only the length, since the text may hold a password.
fn check_length(subject: &str, bytes: usize, most: usize) -> Result<()> {
    if bytes <= most {
        return Ok(());
    }
    Err(Error::invalid(format!("{subject} must be at most {most} bytes long, not {bytes}")))
}

/// All that follows the hosts and their slash.
fn path_of(uri: &str) -> &str {
    uri.splitn(4, '/').nth(3).unwrap_or_default()
}

fn check_scheme(uri: &str) -> Result<()> {
    if uri.starts_with("mongodb://") || uri.starts_with("mongodb+srv://") {
        return Ok(());
    }
    // No more than one character is shown, and no letter or digit, since this may be a password.
    let stray = uri.chars().next().filter(|first| !first.is_alphanumeric());
    let instead = stray.map(|stray| format!(", and this one starts with {stray:?}")).unwrap_or_default();
    Err(Error::invalid(format!("the URI must start with mongodb://, mongodb+srv:// or memory://{instead}")))
}

fn secrets(uri: &str) -> impl Iterator<Item = &str> {
    let user_info = uri.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    let password =
        user_info.and_then(|(user_info, _)| user_info.split_once(':')).map(|(_, password)| password);
    let options = uri.split(['?', '&']).skip(1).filter_map(|option| option.split_once('='));
    let values = options.filter(|(key, _)| is_secret(key)).map(|(_, value)| value);
    password.into_iter().chain(values).filter(|secret| !secret.is_empty())
}

fn is_secret(key: &str) -> bool {
    ["password", "properties"].iter().any(|end| key.to_ascii_lowercase().ends_with(end))
}

#[cfg(test)]
mod tests {
    use super::super::rust_driver::{DriverOptions, knows_option};
    use super::*;

    async fn parse(uri: &str) -> Result<mongodb::options::ClientOptions> {
        DriverOptions::parse(uri).await.map(|options| options.0)
    }

    #[test]
    fn an_option_that_turns_tls_on_does_so_for_node_too() {
        for uri in ["mongodb://a/?tlsInsecure=true", "mongodb://a/?tlsInsecure=false&tlsCAFile=ca.pem"] {
            assert_eq!(for_node(uri).unwrap(), format!("{uri}&tls=true"));
        }
    }

    #[tokio::test]
    async fn an_option_that_asks_for_nothing_is_ambiguous_for_both_drivers() {
        let uri = "mongodb://a/?appName=shop&TLSINSECURE=false";
        for error in [for_node(uri).unwrap_err(), parse(uri).await.unwrap_err()] {
            assert!(error.to_string().contains("TLSINSECURE=false is ambiguous"), "{error}");
        }
        assert!(for_node("mongodb+srv://a.b.c/?tlsInsecure=false").is_ok());
    }

    #[tokio::test]
    async fn takes_what_only_the_node_driver_accepts() {
        let query = "socketTimeoutMS=1&timeoutMS=1&compressors=zstd&family=4&autoSelectFamily=true&j=true\
                     &w=0&authMechanism=DEFAULT&appName=shop&tlsAllowInvalidHostnames=false&";
        let options = parse(&format!("mongodb://u:p@127.0.0.1/orders?{query}")).await.unwrap();
        assert_eq!(options.app_name.as_deref(), Some("shop"));
        assert_eq!(options.default_database.as_deref(), Some("orders"));
    }

    #[tokio::test]
    async fn refuses_an_unsupported_option_by_name() {
        for option in ["tlsCRLFile", "tlsAllowInvalidHostnames", "misspelt"] {
            let error = parse(&format!("mongodb://127.0.0.1/?{option}=true")).await.unwrap_err();
            assert!(error.to_string().contains(option), "{error}");
        }
    }

    #[tokio::test]
    async fn takes_a_long_token_and_many_hosts() {
        let (token, hosts) = ("x".repeat(8000), vec!["a".repeat(60); 50].join(","));
        assert!(parse(&format!("mongodb://u:{token}@{hosts}/?authMechanism=PLAIN")).await.is_ok());
        assert!(
            adapt(&format!("mongodb://a/?authMechanismProperties=AWS_SESSION_TOKEN:{token}"), knows_option)
                .is_ok()
        );
    }

    #[tokio::test]
    async fn never_shows_a_password() {
        for password in [
            "hunter2/x",
            "hunter2?x",
            "hunter2@x",
            "hunter2%",
            "1/hunter2.x",
            "x?hunter2",
            "1?hunter2=&x",
            "hunter2:x",
            "1?hunter2=x",
        ] {
            let error = parse(&format!("mongodb://user:{password}@127.0.0.1/db")).await.unwrap_err();
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{error}");
        }
    }
}

//! Takes the URI that an application already gives to Node's driver, which accepts more than Rust's.

use mongodb::options::{ClientOptions, ConnectionString};

use super::failure;
use crate::error::{Error, Result};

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
    "minpoolsize",
    "monitorcommands",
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

pub(crate) async fn parse(uri: &str) -> Result<ClientOptions> {
    ClientOptions::parse(adapt(uri)?).await.map_err(|error| {
        let error = Error::from(failure::of_driver(&error));
        // The driver may quote the part that it could not read.
        let message = secrets(uri).fold(error.to_string(), |message, secret| message.replace(secret, "***"));
        Error::new(error.kind(), message)
    })
}

fn adapt(uri: &str) -> Result<String> {
    if !uri.starts_with("mongodb://") && !uri.starts_with("mongodb+srv://") {
        return Err(Error::invalid("the URI must start with mongodb://, mongodb+srv:// or memory://"));
    }
    let (base, query) = uri.split_once('?').unwrap_or((uri, ""));
    // The driver would take the start of such a password for a host and a port, and might show it.
    if query.split('&').any(|option| option.split('=').next().is_some_and(|key| key.contains('@'))) {
        return Err(Error::invalid("the URI's user name and password must be percent-encoded"));
    }
    let mut kept = Vec::new();
    for option in query.split('&').filter(|option| !option.is_empty()) {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let key = name.to_ascii_lowercase();
        let is_off = UNSUPPORTED.contains(&&*key) && value.eq_ignore_ascii_case("false");
        if is_off || IRRELEVANT.contains(&&*key) || (key == "authmechanism" && value == "DEFAULT") {
            continue;
        }
        // The driver gives only the offset of an option that it does not know, in a URI that the user never wrote.
        let alone = ConnectionString::parse(format!("mongodb://host/?{option}"));
        if alone.is_err_and(|error| error.to_string().contains("Unsupported option"))
            || UNSUPPORTED.contains(&&*key)
        {
            let name = if query.contains('@') && !base.contains('@') {
                "(hidden: it may be part of a password)"
            } else {
                name
            };
            return Err(Error::invalid(format!("the URI option {name} is not supported")));
        }
        kept.push(option);
    }
    Ok(if kept.is_empty() { base.to_owned() } else { format!("{base}?{}", kept.join("&")) })
}

fn secrets(uri: &str) -> impl Iterator<Item = &str> {
    let user_info = uri.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@'));
    let password =
        user_info.and_then(|(user_info, _)| user_info.split_once(':')).map(|(_, password)| password);
    let options = uri.split(['?', '&']).skip(1).filter_map(|option| option.split_once('='));
    let secret =
        |key: &str| ["password", "properties"].iter().any(|end| key.to_ascii_lowercase().ends_with(end));
    let values = options.filter(move |(key, _)| secret(key)).map(|(_, value)| value);
    password.into_iter().chain(values).filter(|secret| !secret.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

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
    async fn never_shows_a_password() {
        for password in [
            "hunter2/x",
            "hunter2?x",
            "hunter2@x",
            "hunter2%",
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

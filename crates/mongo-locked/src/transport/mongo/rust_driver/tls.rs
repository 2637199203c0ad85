//! Says what is wrong with TLS in words that name the file, the certificate or the option, and what to do.

use std::path::Path;

use mongodb::options::{ClientOptions, Tls, TlsOptions};

use mongo_locked_core::error::{Error, ErrorKind, Result};

/// What rustls says of a server's certificate, and what that means. OpenSSL, and so Node's driver, accepts the
/// first three.
const FLAWS: [(&str, &str); 5] = [
    (
        "CaUsedAsEndEntity",
        "is a CA's, as a self-signed one is by default; issue one with basicConstraints=CA:FALSE and a \
         subjectAltName, and put it or its CA in tlsCAFile",
    ),
    ("UnsupportedCertVersion", "is of version 1; issue one with a subjectAltName, which makes it version 3"),
    (
        "not valid for name",
        "is not valid for that host; issue one whose subjectAltName has the host, since CN does not count",
    ),
    ("UnknownIssuer", "is from an unknown issuer; put that CA's certificate in tlsCAFile"),
    ("expired", "has expired; renew it, or correct this machine's clock"),
];

/// The error for a server whose handshake failed with `state`, if its certificate is the cause.
pub(super) fn refusal(address: &str, state: &str) -> Option<Error> {
    let (_, complaint) = state.split_once("invalid peer certificate: ")?;
    let flaw = FLAWS.iter().find(|(sign, _)| complaint.contains(sign)).map_or_else(
        || format!("was refused ({complaint}); check it against tlsCAFile, or issue a new one"),
        |(_, flaw)| (*flaw).to_owned(),
    );
    Some(Error::new(ErrorKind::Unavailable, format!("the TLS certificate of {address} {flaw}")))
}

/// The driver reports a missing file as it would a broken socket, and without its name. It also reads the files
/// again for each new client, by when the process may be in another directory, so this makes their paths absolute.
pub(super) fn check_files(options: &mut ClientOptions) -> Result<()> {
    let Some(Tls::Enabled(tls)) = &mut options.tls else { return Ok(()) };
    for (option, path) in
        [("tlsCAFile", &mut tls.ca_file_path), ("tlsCertificateKeyFile", &mut tls.cert_key_file_path)]
    {
        let Some(path) = path else { continue };
        *path = std::fs::File::open(&path).and_then(|_| std::path::absolute(&path)).map_err(|error| {
            Error::invalid(format!(
                "{option} {} cannot be read: {error}; give the path of a PEM file that this user may read",
                quoted(path)
            ))
            .caused_by(error)
        })?;
    }
    Ok(())
}

pub(super) fn key_file(options: &ClientOptions) -> Option<&Path> {
    enabled(options)?.cert_key_file_path.as_deref()
}

/// For an error from building a client, which is when the driver parses the key file.
pub(super) fn blame_key_file(error: Error, key_file: Option<&Path>) -> Error {
    let Some(path) = key_file else { return error };
    Error::invalid(format!(
        "tlsCertificateKeyFile {} cannot be used: it needs a version 3 certificate and its private key, as PEM. \
         An encrypted key must be PKCS#8, and needs tlsCertificateKeyFilePassword. The driver says that {error}",
        quoted(path)
    )).with_source_of(&error)
}

fn enabled(options: &ClientOptions) -> Option<&TlsOptions> {
    match &options.tls {
        Some(Tls::Enabled(tls)) => Some(tls),
        _ => None,
    }
}

fn quoted(path: &Path) -> String {
    mongo_locked_spec::limits::quoted(&path.to_string_lossy())
}

//! The root certificates that users of Node and of a shell expect to be trusted.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;

use mongodb::options::{ClientOptions, Tls};
use tempfile::NamedTempFile;

use crate::sync::Locking;
use mongo_locked_core::error::{Error, Result};

/// Adds the system's roots and `NODE_EXTRA_CA_CERTS` to the bundled ones, unless the URI names a CA file.
pub(super) fn with_system_roots(mut options: ClientOptions) -> Result<ClientOptions> {
    if let Some(Tls::Enabled(tls)) = &mut options.tls
        && tls.ca_file_path.is_none()
    {
        let path = bundle_path().map_err(|error| {
            Error::invalid(format!(
                "cannot collect the root certificates, so give tlsCAFile in the URI: {error}"
            ))
            .caused_by(error)
        })?;
        tls.ca_file_path = Some(path);
    }
    Ok(options)
}

/// The driver takes roots only as one file, and reads it again for each new client.
fn bundle_path() -> std::io::Result<PathBuf> {
    static BUNDLE: Mutex<Option<Bundle>> = Mutex::new(None);

    let mut bundle = BUNDLE.locked();
    if let Some(bundle) = &*bundle {
        return Ok(bundle.path());
    }
    Ok(bundle.insert(Bundle::holding(&roots())?).path())
}

fn roots() -> Vec<u8> {
    let system = rustls_native_certs::load_native_certs().certs;
    let all = system.iter().chain(webpki_root_certs::TLS_SERVER_ROOT_CERTS);
    let mut text: Vec<u8> =
        all.flat_map(|root| pem::encode(&pem::Pem::new("CERTIFICATE", root.to_vec())).into_bytes()).collect();
    // Node itself carries on when this file cannot be read.
    text.extend(
        std::env::var_os("NODE_EXTRA_CA_CERTS").and_then(|path| std::fs::read(path).ok()).unwrap_or_default(),
    );
    text
}

enum Bundle {
    /// Needs no writable file system, which many containers lack, and leaves nothing behind.
    #[cfg(target_os = "linux")]
    InMemory(std::fs::File),
    OnDisk(NamedTempFile),
}

impl Bundle {
    fn holding(text: &[u8]) -> std::io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Ok(descriptor) = rustix::fs::memfd_create("roots", rustix::fs::MemfdFlags::CLOEXEC) {
            let mut file = std::fs::File::from(descriptor);
            file.write_all(text)?;
            let bundle = Self::InMemory(file);
            if bundle.path().exists() {
                return Ok(bundle);
            }
        }
        let mut file = NamedTempFile::with_prefix("mongo-locked-roots-")?;
        file.write_all(text)?;
        Ok(Self::OnDisk(file))
    }

    fn path(&self) -> PathBuf {
        match self {
            #[cfg(target_os = "linux")]
            Self::InMemory(file) => format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(file)).into(),
            Self::OnDisk(file) => file.path().to_owned(),
        }
    }
}

//! Makes the client of a bucket from this process's environment.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as S3Key};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::http::HttpBuilder;
use object_store::{ClientConfigKey, ObjectStore};

use super::failures::{explain, retry_config};
use super::{invalid, profile};
use crate::url::Url;

/// The variables that configure stores. They hold secrets, so this has no `Debug`.
#[derive(Clone, PartialEq)]
pub(super) struct Settings(pub BTreeMap<String, String>);

impl Settings {
    pub fn from_environment() -> Self {
        let all = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let is_ours = |name: &str| ["AWS_", "GOOGLE_", "AZURE_"].iter().any(|prefix| name.starts_with(prefix));
        Self(all.filter(|(name, value)| is_ours(name) && !value.is_empty()).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| ["1", "true", "on", "yes", "y"].contains(&value.to_lowercase().as_str()))
    }

    /// Whether S3 is used without a key from the environment or a profile being needed.
    pub fn has_other_aws_access(&self) -> bool {
        let is_role = |name: &String| name.starts_with("AWS_CONTAINER_CRED") || name == "AWS_WEB_IDENTITY_TOKEN_FILE";
        self.is_on("AWS_SKIP_SIGNATURE") || self.0.keys().any(is_role)
    }

    /// Our defaults for those options of the HTTP client that the user has not set.
    fn client_options(&self, prefix: &str, is_plain: bool) -> Vec<(ClientConfigKey, &'static str)> {
        // A large range on a slow link takes long, so it is silence that counts.
        let mut options = vec![(ClientConfigKey::Timeout, "1h"), (ClientConfigKey::ReadTimeout, "60s")];
        options.extend(is_plain.then_some((ClientConfigKey::AllowHttp, "true")));
        options.retain(|(key, _)| self.get(&format!("{prefix}_{}", key.as_ref().to_uppercase())).is_none());
        options
    }
}

fn is_plain(endpoint: Option<String>) -> bool {
    endpoint.is_some_and(|endpoint| endpoint.starts_with("http://"))
}

pub(super) fn connect(url: &Url, settings: &Settings) -> io::Result<Arc<dyn ObjectStore>> {
    fn shared(built: object_store::Result<impl ObjectStore>) -> object_store::Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(built?))
    }
    // reqwest takes the process's default, which the program may have chosen already.
    #[allow(deprecated, reason = "the provider with post-quantum exchange has a long C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let built = match url.scheme {
        "s3" => shared(s3(settings.clone())?.with_bucket_name(url.host).with_retry(retry_config()).build()),
        "gs" => {
            let mut builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(url.host);
            for (key, value) in settings.client_options("GOOGLE", false) {
                builder = builder.with_config(GoogleConfigKey::Client(key), value);
            }
            shared(builder.with_retry(retry_config()).build())
        }
        "az" => {
            let mut builder = MicrosoftAzureBuilder::from_env().with_container_name(url.host);
            for (key, value) in
                settings.client_options("AZURE", is_plain(builder.get_config_value(&AzureConfigKey::Endpoint)))
            {
                builder = builder.with_config(AzureConfigKey::Client(key), value);
            }
            shared(builder.with_retry(retry_config()).build())
        }
        scheme => {
            let mut builder = HttpBuilder::new().with_url(format!("{scheme}://{}", url.host));
            for (key, value) in settings.client_options("HTTP", scheme == "http") {
                builder = builder.with_config(key, value);
            }
            shared(builder.with_retry(retry_config()).build())
        }
    };
    built.map_err(|error| invalid(format!("the store's settings cannot be used: {}", explain(&error, url.scheme))))
}

fn s3(mut settings: Settings) -> io::Result<AmazonS3Builder> {
    profile::fill(&mut settings)?;
    let has_keys = settings.get("AWS_ACCESS_KEY_ID").is_some();
    if !has_keys && !settings.has_other_aws_access() && settings.is_on("AWS_EC2_METADATA_DISABLED") {
        return Err(invalid(format!("there are no credentials; {}", super::failures::remedy("s3"))));
    }
    let mut builder = AmazonS3Builder::new();
    for (name, value) in settings.0.iter().filter(|(name, _)| name.starts_with("AWS_")) {
        if let Ok(key) = name.to_lowercase().parse() {
            builder = builder.with_config(key, value);
        }
    }
    let endpoint = builder.get_config_value(&S3Key::S3Endpoint).or_else(|| builder.get_config_value(&S3Key::Endpoint));
    if endpoint.as_ref().is_some_and(|endpoint| !endpoint.starts_with("http://") && !endpoint.starts_with("https://")) {
        return Err(invalid("AWS_ENDPOINT_URL must start with https:// or http://"));
    }
    let is_plain = is_plain(endpoint);
    let mut options = settings.client_options("AWS", is_plain);
    // Nothing then uses TLS, and a small image may have no certificates to load.
    options.extend((is_plain && has_keys).then_some((ClientConfigKey::NoSystemCertificates, "true")));
    Ok(options.into_iter().fold(builder, |builder, (key, value)| builder.with_config(S3Key::Client(key), value)))
}

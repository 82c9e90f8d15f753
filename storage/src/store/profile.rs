//! The files that `aws configure` writes, which object_store does not read.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use configparser::ini::Ini;

use super::connect::Settings;
use super::invalid;

const KEYS: [&str; 3] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
/// The ways to credentials that only AWS's own tools can follow.
const INDIRECT: [&str; 5] = ["role_arn", "sso_session", "sso_start_url", "credential_process", "login_session"];

fn section(settings: &Settings, variable: &str, file: &str, name: &str) -> io::Result<HashMap<String, String>> {
    let usual = || Some(std::env::home_dir()?.join(".aws").join(file));
    let path = settings.get(variable).map(PathBuf::from).or_else(usual).unwrap_or_default();
    let Ok(text) = std::fs::read_to_string(&path) else { return Ok(HashMap::new()) };
    // The parser's own message might quote a secret.
    let malformed = |_| invalid(format!("{} is not a valid INI file; correct it", path.display()));
    let mut sections = Ini::new_cs().read(text.trim_start_matches('\u{feff}').to_owned()).map_err(malformed)?;
    let values = sections.remove(name).into_iter().flatten();
    Ok(values.filter_map(|(key, value)| Some((key.to_lowercase(), value?))).collect())
}

/// Adds the profile's keys, region and endpoint, where the environment has none.
pub(super) fn fill(settings: &mut Settings) -> io::Result<()> {
    let name = settings.get("AWS_PROFILE").unwrap_or("default").to_owned();
    let heading = if name == "default" { name.clone() } else { format!("profile {name}") };
    let mut profile = section(settings, "AWS_CONFIG_FILE", "config", &heading)?;
    profile.extend(section(settings, "AWS_SHARED_CREDENTIALS_FILE", "credentials", &name)?);
    let mut taken = Vec::new();
    if settings.get("AWS_ACCESS_KEY_ID").is_none() && !settings.has_other_aws_access() {
        // To go on would use the machine's identity in place of the one that was chosen.
        if profile.is_empty() && name != "default" {
            return Err(invalid(format!("AWS_PROFILE names `{name}`, which is not in ~/.aws; correct or unset it")));
        }
        if INDIRECT.iter().any(|key| profile.contains_key(*key)) {
            return Err(invalid(format!(
                "the AWS profile `{name}` has no keys of its own; run `eval $(aws configure export-credentials --format env)`"
            )));
        }
        settings.0.remove("AWS_SESSION_TOKEN");
        taken.extend(KEYS.map(|key| (key, key.to_uppercase())));
    }
    for (key, variable, synonym) in
        [("region", "AWS_REGION", "AWS_DEFAULT_REGION"), ("endpoint_url", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")]
    {
        taken.extend(settings.get(variable).or(settings.get(synonym)).is_none().then(|| (key, variable.to_owned())));
    }
    settings.0.extend(taken.into_iter().filter_map(|(key, variable)| Some((variable, profile.remove(key)?))));
    Ok(())
}

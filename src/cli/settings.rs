//! Takes the flags that a command line leaves out from the environment, or else from the configuration file.
//!
//! Settings become flags before the line is parsed for good, so that every flag can be set and is checked in one place.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{env, fs};

use callsheet_protocol::connection_file;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, Command};
use toml::de::{DeTable, DeValue};

use crate::{Error, ErrorKind, Result};

const PATH_VARIABLE: &str = "CALLSHEET_CONFIG";
const FORMAT_VERSION: &str = "1";
const FILE_BYTES_MAX: u64 = 1 << 20;
/// The one flag that may be set for all commands at once.
const SHARED: &str = "scheduler-file";

/// By the command's words and then the flag, such as `["up", "slurm", "queue"]`.
type Values = BTreeMap<Vec<String>, Vec<String>>;

/// A command line with its settings.
pub struct Completed {
    pub words: Vec<OsString>,
    /// For each flag that was added, where it came from.
    pub origins: Vec<(String, String)>,
}

pub fn complete(mut root: Command, mut words: Vec<OsString>) -> Result<Completed> {
    let mut origins = Vec::new();
    let Ok(matches) = root.clone().ignore_errors(true).try_get_matches_from(&words) else {
        return Ok(Completed { words, origins });
    };
    root.build();
    let (mut command, mut matches, mut place) = (&root, &matches, Vec::new());
    while let Some((inner, inner_matches)) =
        matches.subcommand().and_then(|(name, matches)| Some((command.find_subcommand(name)?, matches)))
    {
        place.push(inner.get_name().to_owned());
        (command, matches) = (inner, inner_matches);
    }
    if place.is_empty() || command.has_subcommands() || command.is_hide_set() {
        return Ok(Completed { words, origins });
    }
    let (path, values) = load(&root)?;
    let is_given = |flag: &&Arg| {
        matches.try_contains_id(flag.get_id().as_str()).is_ok()
            && matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
    };
    let given: Vec<_> = command.get_arguments().filter(is_given).collect();
    let excludes = |one: &Arg, other: &Arg| one == other || command.get_arg_conflicts_with(one).contains(&other);
    let mut added = Vec::new();
    for (name, flag) in settable(command) {
        if given.iter().any(|other| excludes(flag, other) || excludes(other, flag)) {
            continue;
        }
        let key = [&place[..], &[name.to_owned()]].concat();
        let variable = format!("CALLSHEET_{}", key.join("_").replace('-', "_").to_uppercase());
        let (found, origin) = match env::var_os(&variable).filter(|value| !value.is_empty()) {
            Some(value) => (vec![value], variable),
            None if name == SHARED && connection_file::path_from_environment().is_some() => continue,
            None => {
                let found = values.get(&key).or_else(|| values.get(&key[place.len()..]));
                (found.into_iter().flatten().map(OsString::from).collect(), path.display().to_string())
            }
        };
        for value in found {
            added.extend(spell(name, flag, value).map_err(|error| error.context(&origin))?);
            origins.push((format!("--{name}"), origin.clone()));
        }
    }
    words.splice(1 + place.len()..1 + place.len(), added);
    Ok(Completed { words, origins })
}

fn settable(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    let flags = command.get_arguments().filter(|flag| !flag.is_hide_set());
    flags.filter_map(|flag| Some((flag.get_long()?, flag))).filter(|(name, _)| !["help", "version"].contains(name))
}

fn spell(name: &str, flag: &Arg, value: OsString) -> Result<Option<OsString>> {
    let mut word = OsString::from(format!("--{name}"));
    match (flag.get_action(), value.to_str()) {
        (ArgAction::SetTrue, Some("true" | "1")) => {}
        (ArgAction::SetTrue, Some("false" | "0")) => return Ok(None),
        (ArgAction::SetTrue, _) => return Err(invalid(format!("`{name}` must be true or false"))),
        _ => word.extend(["=".into(), value]),
    }
    Ok(Some(word))
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

/// Only a file that has been named must exist.
fn load(root: &Command) -> Result<(PathBuf, Values)> {
    let named = env::var_os(PATH_VARIABLE).filter(|path| !path.is_empty()).map(PathBuf::from);
    let folder = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let default = folder.or_else(|| Some(env::home_dir()?.join(".config"))).map(|it| it.join("callsheet/config.toml"));
    let Some(path) = named.or(default.filter(|path| path.exists())) else { return Ok(Default::default()) };
    let values = read(&path).and_then(|text| parse(&text, root));
    let values = values.map_err(|error| error.context(format!("the configuration file {}", path.display())))?;
    Ok((path, values))
}

fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
    let text = String::from_utf8(bytes).ok().filter(|text| text.len() as u64 <= FILE_BYTES_MAX);
    text.ok_or_else(|| invalid("it must be UTF-8 text of up to 1 MiB".into()))
}

fn parse(text: &str, root: &Command) -> Result<Values> {
    let table = DeTable::parse(text).map_err(|error| invalid(error.to_string().trim_end().to_owned()))?.into_inner();
    let version = table.get("version").map(|version| scalar(version.get_ref()));
    if version.is_some_and(|version| version.as_deref() != Some(FORMAT_VERSION)) {
        return Err(invalid(format!("this program reads only `version = {FORMAT_VERSION}`; upgrade callsheet")));
    }
    let mut values = Values::new();
    gather(&table, root, &[], &mut values)?;
    Ok(values)
}

fn gather(table: &DeTable<'_>, command: &Command, place: &[String], values: &mut Values) -> Result<()> {
    for (name, value) in table.iter().map(|(name, value)| (name.get_ref().as_ref(), value.get_ref())) {
        let name: &str = name;
        let key = [place, &[name.to_owned()]].concat();
        let mut known: Vec<_> = settable(command).map(|(name, _)| name).collect();
        known.extend(place.is_empty().then_some([SHARED, "version"]).into_iter().flatten());
        match (value, command.find_subcommand(name)) {
            (DeValue::Table(inner), Some(subcommand)) => gather(inner, subcommand, &key, values)?,
            _ if known.contains(&name) => {
                let items = match value {
                    DeValue::Array(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
                    _ => scalar(value).map(|item| vec![item]),
                };
                let wrong = || format!("`{}` must be a text, a number, true, false or a list of them", key.join("."));
                values.insert(key.clone(), items.ok_or_else(|| invalid(wrong()))?);
            }
            _ => {
                let commands = command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help");
                let tables =
                    commands.map(|it| format!("[{}]", [place, &[it.get_name().to_owned()]].concat().join(".")));
                let choices: Vec<_> = known.into_iter().map(str::to_owned).chain(tables).collect();
                return Err(invalid(format!("`{}` is not a setting; there are {}", key.join("."), choices.join(", "))));
            }
        }
    }
    Ok(())
}

/// No shell has seen the value, so `~/` is spelled out here.
fn scalar(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(match text.strip_prefix("~/").zip(env::home_dir()) {
            Some((rest, home)) => home.join(rest).display().to_string(),
            None => text.to_string(),
        }),
        DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix()).ok().map(|it| it.to_string()),
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Boolean(is_on) => Some(is_on.to_string()),
        _ => None,
    }
}

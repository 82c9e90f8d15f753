//! What a command logs, and in which form.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::{EnvFilter, FilterExt, Targets};
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

pub const FILTER_VARIABLE: &str = "CALLSHEET_LOG";
const FORMAT_VARIABLE: &str = "CALLSHEET_LOG_FORMAT";

/// The user's directives, after a level for all that they leave out.
pub fn directives(default: LevelFilter) -> String {
    format!("{default},{}", std::env::var(FILTER_VARIABLE).unwrap_or_default())
}

fn parse(directives: &str) -> Option<EnvFilter> {
    // A misspelled level would be taken for the name of a module.
    let is_sound = |directive: &str| directive.contains('=') || directive.parse::<LevelFilter>().is_ok();
    EnvFilter::builder().with_regex(false).parse(directives).ok().filter(|_| directives.split(',').all(is_sound))
}

/// A daemon started by hand says what it is doing; anything else only warns. `CALLSHEET_LOG` overrides both.
pub fn start(is_talkative: bool) {
    let default = if is_talkative { LevelFilter::INFO } else { LevelFilter::WARN };
    let (chosen, format) = (parse(&directives(default)), std::env::var(FORMAT_VARIABLE).unwrap_or_default());
    let is_malformed = chosen.is_none();
    let chosen = chosen.unwrap_or_else(|| EnvFilter::new(default.to_string()));
    // The web server announces its "workers", which are not ours.
    let up_to = |level: LevelFilter| Targets::new().with_default(level).with_target("actix_server", LevelFilter::WARN);
    let printed = fmt::layer().with_target(false).log_internal_errors(false).with_writer(std::io::stderr);
    let printed = match format.as_str() {
        "json" => printed.json().flatten_event(true).with_current_span(false).boxed(),
        _ => printed.with_ansi(std::io::stderr().is_terminal()).boxed(),
    };
    let for_dashboard =
        fmt::layer().with_target(false).with_writer(|| callsheet_worker::LogTail).with_ansi(false).without_time();
    let _ = tracing_subscriber::registry()
        .with(printed.with_filter(chosen.and(up_to(LevelFilter::TRACE))))
        .with(for_dashboard.with_filter(up_to(LevelFilter::INFO)))
        .try_init();
    if is_malformed {
        tracing::warn!(
            "{FILTER_VARIABLE} is ignored: it must be off, error, warn, info, debug or trace, or a filter such as \
             [task{{id=3-17}}]=debug"
        );
    }
    if !["", "text", "json"].contains(&format.as_str()) {
        tracing::warn!("{FORMAT_VARIABLE} is ignored: it must be text or json");
    }
}

//! A report as one page, with its data and its static files inside it.
//!
//! Modules become `data:` URLs, which relative imports cannot start from. So each import is rewritten to the module's
//! path from the root, and an import map leads from that path to the URL.

use askama::Template;
use callsheet_protocol::views::Page;
use callsheet_protocol::{Error, Result};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use serde_json::{Map, Value, json};

use super::Report;
use crate::assets::{ASSETS, content_type};
use crate::log::Record;

#[derive(Template)]
#[template(path = "report.html")]
struct ReportPage<'a> {
    title: &'a str,
    snapshot: String,
    import_map: String,
}

impl ReportPage<'_> {
    fn asset(&self, path: &str) -> String {
        ASSETS.iter().find(|(name, _)| *name == path).map(|(name, bytes)| data_url(name, bytes)).unwrap_or_default()
    }
}

impl Report {
    /// A page that opens offline.
    pub fn html(&self) -> Result<String> {
        let snapshot = json!({
            "saved": self.running.now,
            "running": self.running,
            "profile": self.profile,
            "job": self.detail,
            "diagnosis": self.diagnosis,
            "spans": page(&self.logs.spans),
            "transfers": page(&self.logs.transfers),
            "usage": page(&self.logs.samples),
            "workers": self.logs.workers,
            "actors": self.actors,
            "errors": self.errors,
            "board": crate::board::to_json(&self.board),
        });
        let modules = ASSETS.iter().filter(|(name, _)| name.ends_with(".js"));
        let imports: Map<_, _> =
            modules.map(|&(name, bytes)| (name.to_owned(), data_url(name, bytes).into())).collect();
        let (snapshot, import_map) = (for_script(&snapshot), for_script(&json!({ "imports": imports })));
        ReportPage { title: self.job_name(), snapshot, import_map }.render().map_err(Error::other)
    }
}

fn page<T: Record>(page: &Page<T>) -> Value {
    json!({ T::FIELD: page.records, "cursor": page.cursor, "missed": page.missed, "more": page.more })
}

/// Without a `<`, no text can end the script element or open a comment in it.
fn for_script(value: &Value) -> String {
    value.to_string().replace('<', r"\u003c")
}

fn data_url(name: &str, bytes: &[u8]) -> String {
    let rewritten = name.ends_with(".js").then(|| with_rooted_imports(name, &String::from_utf8_lossy(bytes)));
    let content = percent_encode(rewritten.as_ref().map_or(bytes, String::as_bytes), NON_ALPHANUMERIC);
    format!("data:{},{content}", content_type(name).replace(' ', ""))
}

fn with_rooted_imports(module: &str, source: &str) -> String {
    let root = |piece: &str| {
        let is_relative = piece.starts_with("./") || piece.starts_with("../");
        if !(is_relative && piece.ends_with(".js")) {
            return piece.to_owned();
        }
        let mut path: Vec<_> = module.split('/').collect();
        path.pop();
        for step in piece.split('/').filter(|step| *step != ".") {
            if step == ".." { _ = path.pop() } else { path.push(step) }
        }
        path.join("/")
    };
    source.split('"').map(root).collect::<Vec<_>>().join("\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn imports_are_rewritten_to_start_from_the_root() {
        let source = r#"import { a } from "../lib/a.js"; import "./b.js"; const c = "./c";"#;
        let expected = r#"import { a } from "static/lib/a.js"; import "static/report/b.js"; const c = "./c";"#;
        assert_eq!(with_rooted_imports("static/report/page.js", source), expected);
    }
}

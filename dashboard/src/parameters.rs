//! Reads a query string strictly, so that a slip is named instead of ignored.

use std::ops::RangeInclusive;

use actix_web::{HttpRequest, web};

use crate::refusal::Refusal;

/// The parameters that have not been taken yet.
pub struct Parameters {
    left: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Parameters {
    pub fn of(request: &HttpRequest) -> Result<Self, Refusal> {
        let pairs = web::Query::<Vec<_>>::from_query(request.query_string())
            .map_err(|error| Refusal::bad_request(format!("the query string cannot be read: {error}")))?;
        Ok(Self { left: pairs.into_inner(), known: Vec::new() })
    }

    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        let index = self.left.iter().position(|(given, _)| given == name)?;
        Some(self.left.remove(index).1)
    }

    pub fn number(&mut self, name: &'static str, range: RangeInclusive<u64>) -> Result<Option<u64>, Refusal> {
        let parse = |text: String| {
            text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
                let (least, most) = (range.start(), range.end());
                let limit = if *most == u64::MAX { "up".to_owned() } else { format!("to {most}") };
                Refusal::bad_request(format!("`{name}` must be a whole number from {least} {limit}, not `{text}`"))
            })
        };
        self.text(name).map(parse).transpose()
    }

    /// Refuses whatever was not taken.
    pub fn finish(self) -> Result<(), Refusal> {
        let Some((name, _)) = self.left.first() else { return Ok(()) };
        Err(Refusal::bad_request(match self.known.as_slice() {
            known if known.contains(&name.as_str()) => format!("`{name}` is given more than once"),
            [] => format!("`{name}` is not a parameter here; there are none"),
            known => format!("`{name}` is not a parameter here; there are: {}", known.join(", ")),
        }))
    }
}

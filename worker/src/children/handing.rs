//! Makes tasks ready to be handed to an executor.

use callsheet_protocol::Result;
use callsheet_protocol::buffer::Payload;
use callsheet_protocol::messages::HandedTask;
use callsheet_runtime::Value;

use crate::tasks::Started;

/// Puts large inputs where an executor can map them, which is a copy the first time.
pub(super) fn prepare(batch: &[Started]) -> Result<(Vec<HandedTask>, Vec<Payload>)> {
    let mut kept = Vec::new();
    let mut share = |input: &Value| {
        let payload = input.shareable()?;
        let portable = payload.portable();
        kept.extend(portable.is_named().then_some(payload));
        Ok(portable)
    };
    let tasks = batch.iter().map(|Started { start, lease, .. }| {
        let inputs = lease.iter().flat_map(|lease| &lease.values).map(&mut share).collect::<Result<_>>()?;
        Ok(HandedTask {
            run: start.run,
            origin: start.origin,
            kind: start.kind.number,
            body: start.body.clone(),
            inputs,
        })
    });
    Ok((tasks.collect::<Result<_>>()?, kept))
}

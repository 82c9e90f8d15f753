//! Futures as arguments, tasks that submit tasks, errors, and async code.

use callsheet::prelude::*;

#[callsheet::task]
fn parse(text: &str) -> Result<u64, std::num::ParseIntError> {
    text.parse()
}

#[callsheet::task]
fn fibonacci(n: u64) -> callsheet::Result<u64> {
    if n < 2 {
        return Ok(n);
    }
    // While this task waits, its slot runs the two that it has submitted.
    let client = Client::from_env()?;
    Ok(client.gather(client.map(fibonacci, [n - 1, n - 2]))?.iter().sum())
}

#[callsheet::main]
fn main() -> callsheet::Result<()> {
    let client = Client::from_env()?;
    let texts = ["12", "five", "7"];
    let numbers = client.map(parse, texts);
    for (position, future) in client.as_completed(client.map(fibonacci, &numbers)) {
        match future.wait() {
            Ok(value) => println!("fibonacci({}) = {value}", texts[position]),
            Err(error) => println!("as expected, {error}"),
        }
    }

    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    println!("awaited: {}", runtime.block_on(async { client.submit(fibonacci, 10).await })?);
    Ok(())
}

//! A named actor whose method answers "not yet" makes a queue that any client can use.

use std::collections::VecDeque;

use callsheet::prelude::*;

struct Queue(VecDeque<String>);

#[callsheet::actor]
impl Queue {
    fn new() -> Self {
        Self(VecDeque::new())
    }

    fn push(&mut self, item: String) {
        self.0.push_back(item);
    }

    fn pop(&mut self) -> Answer<String> {
        self.0.pop_front().map_or(Answer::NotYet, Answer::Ready)
    }
}

#[callsheet::task]
fn shout_next() -> callsheet::Result<String> {
    let queue = Client::from_env()?.actor::<Queue>("words")?;
    Ok(queue.pop().wait()?.to_uppercase())
}

#[callsheet::main]
fn main() -> callsheet::Result<()> {
    let client = Client::from_env()?;
    let queue = Queue::spawn_named(&client, "words")?;
    let shouts = client.map(shout_next, [(); 3]);
    for word in ["lights", "camera", "action"] {
        queue.push(word);
    }
    println!("{:?}", client.gather(shouts)?);
    client.kill(&queue);
    Ok(())
}

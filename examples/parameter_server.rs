//! Tasks read a parameter server, and send it updates without waiting.

use callsheet::prelude::*;

struct ParameterServer {
    data: Array1<f64>,
}

#[callsheet::actor]
impl ParameterServer {
    fn new(n: usize) -> Self {
        Self { data: Array1::zeros(n) }
    }

    fn get_data(&self) -> Array1<f64> {
        self.data.clone()
    }

    fn update(&mut self, x: Array1<f64>) {
        self.data = (&self.data + &x) / 2.0;
    }
}

#[callsheet::task]
fn train(block: ArrayView2<f64>, server: Handle<ParameterServer>) -> callsheet::Result<()> {
    let parameters = server.get_data().wait()?;
    server.update(column_means(block) - parameters);
    Ok(())
}

#[callsheet::main]
fn main() -> callsheet::Result<()> {
    let client = Client::from_env()?;
    let x = client.random((20_000, 100), (1_000, 100)).persist()?;
    let server = ParameterServer::spawn(&client, 100)?;
    x.map_blocks(train, &server).wait()?;
    println!("mean parameter: {:.3}", server.get_data().wait()?.sum() / 100.0);
    Ok(())
}

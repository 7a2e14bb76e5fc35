//! Four consumers of a queue that delivers at least once. Each order is shipped once all the same.
//!
//!     cargo run --example queue_consumer

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use onceward::{Node, Store};
use serde::Serialize;

#[derive(Clone, Serialize)]
struct Order {
    id: &'static str,
    items: u32,
}

#[derive(Default)]
struct Warehouse {
    shipped: Mutex<Vec<&'static str>>,
    is_open: AtomicBool,
}

impl Warehouse {
    /// The first call fails, and ships nothing.
    async fn ship(&self, order: &Order) -> Result<String, &'static str> {
        tokio::time::sleep(Duration::from_millis(50)).await;
        if !self.is_open.swap(true, Ordering::SeqCst) {
            return Err("the warehouse is closed");
        }
        let mut shipped = self.shipped.lock().unwrap();
        shipped.push(order.id);
        Ok(format!("parcel {}", shipped.len()))
    }
}

async fn consume(store: Store, queue: &Mutex<VecDeque<Order>>, warehouse: &Warehouse) {
    let next = || queue.lock().unwrap().pop_front();
    while let Some(order) = next() {
        match store.once("orders", order.id, &order, || warehouse.ship(&order)).await {
            Ok(parcel) => println!("{}: {parcel}", order.id),
            Err(error) if error.is_retryable() => {
                println!("{}: back on the queue, since {error}", order.id);
                queue.lock().unwrap().push_back(order);
            }
            Err(error) => println!("{}: to the dead letters, since {error}", order.id),
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let node = Node::builder(&dir).start().await?;

    let deliveries = [("a", 1), ("a", 1), ("b", 2), ("a", 1), ("c", 3), ("b", 2), ("c", 3), ("b", 99)];
    let (queue, warehouse) =
        (Mutex::new(deliveries.map(|(id, items)| Order { id, items }).into()), Warehouse::default());
    futures_util::future::join_all((0..4).map(|_| consume(node.store(), &queue, &warehouse))).await;
    node.shutdown().await;

    let mut shipped = warehouse.shipped.into_inner()?;
    shipped.sort_unstable();
    ensure!(shipped == ["a", "b", "c"], "shipped {shipped:?}");
    Ok(())
}

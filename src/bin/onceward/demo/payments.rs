//! Recording and listing payments.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use super::error::{DemoError, header};
use super::ledger::Ledger;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewPayment {
    account_id: String,
    amount: i64,
    currency: String,
    reference: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    payment_id: String,
    status: &'static str,
    amount: i64,
    currency: String,
    idempotency_key: Option<String>,
}

impl Receipt {
    fn read(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            payment_id: format!("pay_demo_{}", 1000 + row.get::<_, i64>("number")?),
            status: "recorded",
            amount: row.get("amount")?,
            currency: row.get("currency")?,
            idempotency_key: row.get("idempotency_key")?,
        })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct LedgerRow {
    #[serde(flatten)]
    receipt: Receipt,
    account_id: String,
    reference: Option<String>,
    idempotency_id: Option<String>,
    runs: i64,
}

#[derive(Serialize)]
pub struct PaymentList {
    payments: Vec<LedgerRow>,
}

#[derive(Deserialize)]
pub struct PaymentFilter {
    key: Option<String>,
}

pub async fn create(
    State(ledger): State<Ledger>,
    headers: HeaderMap,
    order: Result<Json<NewPayment>, JsonRejection>,
) -> Result<(StatusCode, Json<Receipt>), DemoError> {
    let Json(order) = order?;
    if order.amount <= 0 {
        return Err(DemoError::invalid("amount must be a whole number above zero"));
    }
    if order.currency.len() != 3 || !order.currency.bytes().all(|letter| letter.is_ascii_uppercase()) {
        return Err(DemoError::invalid("currency must be three capital letters, such as VND"));
    }
    let (id, key) = (header(&headers, "idempotency-id"), header(&headers, "idempotency-key"));
    let receipt = ledger.transact(move |db| {
        db.query_row(
            "INSERT INTO payments (idempotency_id, idempotency_key, account_id, amount, currency, reference)
             VALUES (?, ?, ?, ?, ?, ?)
             ON CONFLICT (idempotency_id) DO UPDATE SET runs = runs + 1
             RETURNING *",
            params![id, key, order.account_id, order.amount, order.currency, order.reference],
            Receipt::read,
        )
    });
    Ok((StatusCode::CREATED, Json(receipt.await?)))
}

pub async fn list(
    State(ledger): State<Ledger>,
    Query(filter): Query<PaymentFilter>,
) -> Result<Json<PaymentList>, DemoError> {
    let entry = |row: &Row| {
        Ok(LedgerRow {
            receipt: Receipt::read(row)?,
            account_id: row.get("account_id")?,
            reference: row.get("reference")?,
            idempotency_id: row.get("idempotency_id")?,
            runs: row.get("runs")?,
        })
    };
    let payments = ledger.transact(move |db| {
        db.prepare("SELECT * FROM payments WHERE ?1 IS NULL OR idempotency_key = ?1 ORDER BY number")?
            .query_map([filter.key], entry)?
            .collect()
    });
    Ok(Json(PaymentList { payments: payments.await? }))
}

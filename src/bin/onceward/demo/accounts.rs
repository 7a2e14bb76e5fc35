//! Bank accounts: a write that needs a key, and two that may do without.

use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use rusqlite::{OptionalExtension, Row, params};
use serde::{Deserialize, Serialize};

use super::error::{DemoError, header};
use super::ledger::Ledger;

const ID_PREFIX: &str = "ba_demo_";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Opening {
    holder_name: String,
    account_number: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AccountEdit {
    holder_name: Option<String>,
    account_number: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Account {
    id: String,
    holder_name: String,
    account_number: String,
    status: &'static str,
    /// Rises with every write, which shows whether a retry ran.
    version: i64,
}

impl Account {
    fn read(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            id: format!("{ID_PREFIX}{}", row.get::<_, i64>("number")?),
            holder_name: row.get("holder_name")?,
            account_number: row.get("account_number")?,
            status: if row.get("archived")? { "archived" } else { "active" },
            version: row.get("version")?,
        })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AccountList {
    bank_accounts: Vec<Account>,
}

pub async fn create(
    State(ledger): State<Ledger>,
    headers: HeaderMap,
    opening: Result<Json<Opening>, JsonRejection>,
) -> Result<(StatusCode, Json<Account>), DemoError> {
    let (id, Json(opening)) = (header(&headers, "idempotency-id"), opening?);
    let account = ledger.transact(move |db| {
        db.query_row(
            "INSERT INTO accounts (idempotency_id, holder_name, account_number) VALUES (?, ?, ?)
             ON CONFLICT (idempotency_id) DO UPDATE SET version = version
             RETURNING *",
            params![id, opening.holder_name, opening.account_number],
            Account::read,
        )
    });
    Ok((StatusCode::CREATED, Json(account.await?)))
}

pub async fn list(State(ledger): State<Ledger>) -> Result<Json<AccountList>, DemoError> {
    let accounts = ledger
        .transact(|db| db.prepare("SELECT * FROM accounts ORDER BY number")?.query_map([], Account::read)?.collect());
    Ok(Json(AccountList { bank_accounts: accounts.await? }))
}

pub async fn update(
    State(ledger): State<Ledger>,
    Path(id): Path<String>,
    change: Result<Json<AccountEdit>, JsonRejection>,
) -> Result<Json<Account>, DemoError> {
    write(&ledger, &id, change?.0, false).await
}

pub async fn archive(State(ledger): State<Ledger>, Path(id): Path<String>) -> Result<Json<Account>, DemoError> {
    write(&ledger, &id, AccountEdit::default(), true).await
}

async fn write(ledger: &Ledger, id: &str, change: AccountEdit, archive: bool) -> Result<Json<Account>, DemoError> {
    let number = id.strip_prefix(ID_PREFIX).and_then(|number| number.parse::<i64>().ok());
    let account = ledger.transact(move |db| {
        db.query_row(
            "UPDATE accounts SET holder_name = coalesce(?, holder_name), account_number = coalesce(?, account_number),
                                 archived = archived OR ?, version = version + 1
             WHERE number = ? RETURNING *",
            params![change.holder_name, change.account_number, archive, number],
            Account::read,
        )
        .optional()
    });
    account.await?.map(Json).ok_or_else(|| DemoError(StatusCode::NOT_FOUND, format!("there is no bank account {id}")))
}

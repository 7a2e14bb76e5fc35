//! Callers named by a verified token.

use std::time::Duration;

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use futures_util::future::join_all;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp as now};
use serde_json::{Value, json};

use crate::app::{App, serve, status};
use crate::client::Call;
use crate::rig::{Front, Rig, assert_has, file};

cases! {
    a_refreshed_token_is_the_same_caller,
    a_bad_token_never_gets_a_replay,
    another_claim_can_name_the_caller,
    tokens_and_api_keys_can_share_the_header,
    a_token_that_will_be_refreshed_is_no_api_key,
    a_token_under_any_scheme_is_verified,
    keys_come_from_a_pem_or_a_jwks_file,
    a_jwks_is_cached_and_follows_rotation,
    a_jwks_that_is_down_gets_503,
    unsafe_settings_stop_start_up,
}

const UNKNOWN: &str = "idempotency_caller_unknown";
pub const SECRET: &str = "secret = 'a secret of thirty-two characters', algorithms = 'HS256'";

pub struct Signer {
    header: Header,
    key: EncodingKey,
    public_pem: String,
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\r\n{}\r\n-----END {label}-----\r\n", BASE64_STANDARD.encode(der))
}

fn choose_provider() {
    let _ = jsonwebtoken::crypto::aws_lc::DEFAULT_PROVIDER.install_default();
}

impl Signer {
    fn hmac(secret: &str) -> Self {
        choose_provider();
        let key = EncodingKey::from_secret(secret.as_bytes()).unwrap();
        Self { header: Header::new(Algorithm::HS256), key, public_pem: String::new() }
    }

    pub fn shared() -> Self {
        Self::hmac("a secret of thirty-two characters")
    }

    fn ec(id: &str) -> Self {
        choose_provider();
        let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
        let key = EncodingKey::from_ec_der(pair.to_pkcs8v1().unwrap().as_ref());
        let header = Header { kid: Some(id.into()), ..Header::new(Algorithm::ES256) };
        Self { header, key, public_pem: pem("PUBLIC KEY", pair.public_key().as_der().unwrap().as_ref()) }
    }

    fn rsa() -> Self {
        choose_provider();
        let pair = aws_lc_rs::rsa::KeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap();
        let key = EncodingKey::from_rsa_pem(pem("PRIVATE KEY", pair.as_der().unwrap().as_ref()).as_bytes()).unwrap();
        let public_pem = pem("PUBLIC KEY", pair.public_key().as_der().unwrap().as_ref());
        Self { header: Header::new(Algorithm::RS256), key, public_pem }
    }

    fn jwks(&self) -> String {
        let mut jwk = Jwk::from_encoding_key(&self.key, self.header.alg).unwrap();
        jwk.common.key_id = self.header.kid.clone();
        json!({ "keys": [{ "kty": "future" }, jwk] }).to_string()
    }

    /// A payment with Alice's token, in which `changes` replace claims, or remove them if null.
    pub fn pay(&self, rig: &Rig, changes: Value) -> Call {
        rig.post().with("authorization", format!("bearer {}", self.token(changes)))
    }

    fn token(&self, changes: Value) -> String {
        let mut claims = json!({ "iss": "idp", "aud": "api", "sub": "alice", "exp": now() + 7200 });
        let fields = claims.as_object_mut().unwrap();
        fields.extend(changes.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        jsonwebtoken::encode(&self.header, &claims, &self.key).unwrap()
    }
}

pub fn config(callers: &str, keys: &str) -> String {
    format!("caller = [{callers}]\njwt = {{ issuer = 'idp', audience = 'api', {keys} }}")
}

async fn a_refreshed_token_is_the_same_caller(front: Front) {
    let (rig, signer) = (Rig::start(front, &config("'jwt'", SECRET)).await, Signer::shared());
    signer.pay(&rig, json!({})).await.ran(201);
    signer.pay(&rig, json!({ "exp": now() + 9000, "jti": "2", "aud": ["x", "api"] })).await.replayed(201);
    signer.pay(&rig, json!({ "sub": "bob" })).await.ran(201);
}

async fn a_bad_token_never_gets_a_replay(front: Front) {
    let (rig, signer) = (Rig::start(front, &config("'jwt', 'anonymous'", SECRET)).await, Signer::shared());
    signer.pay(&rig, json!({})).await.ran(201);
    rig.post().with("authorization", "Basic YTpi").await.refused(401, "idempotency_caller_unknown").says("Bearer");
    let bad = [
        (json!({ "exp": now() - 2 }), "expired"),
        (json!({ "exp": null }), "`exp`"),
        (json!({ "nbf": now() + 600 }), "not valid yet"),
        (json!({ "iss": "other" }), "issuer"),
        (json!({ "iss": null }), "`iss`"),
        (json!({ "aud": "other" }), "audience"),
        (json!({ "aud": null }), "`aud`"),
        (json!({ "sub": null }), "`sub`"),
        (json!({ "sub": "" }), "`sub`"),
    ];
    for (changes, cause) in bad {
        signer.pay(&rig, changes).await.refused(401, UNKNOWN).says(cause);
    }
    Signer::hmac("a guess of some thirty-two characters").pay(&rig, json!({})).await.refused(401, UNKNOWN).says("key");
    Signer::ec("1").pay(&rig, json!({})).await.refused(401, UNKNOWN).says("algorithm");
    let claims = json!({ "iss": "idp", "aud": "api", "sub": "alice", "exp": now() + 600 }).to_string();
    let unsigned = [r#"{"alg":"none"}"#, &claims, ""].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    for token in [&unsigned, "junk"] {
        rig.post().with("authorization", format!("Bearer {token}")).await.refused(401, UNKNOWN);
    }
    assert_eq!(rig.app.runs(), 1);
}

async fn another_claim_can_name_the_caller(front: Front) {
    let rig = Rig::start(front, &config("'jwt'", &format!("{SECRET}, claim = 'org'"))).await;
    Signer::shared().pay(&rig, json!({ "org": 7 })).await.ran(201);
    Signer::shared().pay(&rig, json!({ "org": 7, "sub": "bob" })).await.replayed(201);
    Signer::shared().pay(&rig, json!({ "org": 8 })).await.ran(201);
}

async fn tokens_and_api_keys_can_share_the_header(front: Front) {
    let (rig, signer) = (Rig::start(front, &config("'jwt', 'api-key'", SECRET)).await, Signer::shared());
    signer.pay(&rig, json!({})).await.ran(201);
    signer.pay(&rig, json!({ "jti": "2" })).await.replayed(201);
    signer.pay(&rig, json!({ "exp": 1000 })).await.refused(401, UNKNOWN);
    rig.post().await.ran(201);
    rig.post().await.replayed(201);
}

async fn keys_come_from_a_pem_or_a_jwks_file(front: Front) {
    for signer in [Signer::ec("1"), Signer::rsa()] {
        for (setting, content) in [("pem", signer.public_pem.clone()), ("jwks", signer.jwks())] {
            let path = file(format!("\u{feff}{content}"));
            let keys = format!("{setting} = '{}', algorithms = '{:?}'", path.display(), signer.header.alg);
            let rig = Rig::start(front, &config("'jwt'", &keys)).await;
            signer.pay(&rig, json!({})).await.ran(201);
            Signer::hmac(&content).pay(&rig, json!({})).await.refused(401, UNKNOWN);
        }
    }
    let path = file("a secret of thirty-two characters\r\n");
    let keys = format!("secret-file = '{}', algorithms = 'hs256'", path.display());
    Signer::shared().pay(&Rig::start(front, &config("'jwt'", &keys)).await, json!({})).await.ran(201);
}

async fn with_issuer(front: Front) -> (Rig, App) {
    let issuer = App::default();
    let keys = format!("jwks = 'http://{}/keys', algorithms = ['RS256', 'ES256']", serve(issuer.router()).await);
    (Rig::start(front, &config("'jwt'", &keys)).await, issuer)
}

async fn a_jwks_is_cached_and_follows_rotation(front: Front) {
    let ((rig, issuer), old, new) = (with_issuer(front).await, Signer::ec("old"), Signer::ec("new"));
    issuer.will(old.jwks());
    old.pay(&rig, json!({})).await.ran(201);
    old.pay(&rig, json!({})).await.replayed(201);
    assert_eq!(issuer.runs(), 1);

    issuer.will(new.jwks());
    for reply in join_all((0..10).map(|_| new.pay(&rig, json!({})).into_future())).await {
        reply.replayed(201);
    }
    assert_eq!(issuer.runs(), 2);

    issuer.will(new.jwks());
    old.pay(&rig, json!({})).await.refused(401, UNKNOWN).says("known key");
}

async fn a_jwks_that_is_down_gets_503(front: Front) {
    let ((rig, issuer), signer) = (with_issuer(front).await, Signer::ec("1"));
    issuer.will((status(302), [("location", "/elsewhere")]));
    signer.pay(&rig, json!({})).await.refused(503, "idempotency_auth_unavailable");
    assert_eq!(issuer.runs(), 1);
    issuer.will(signer.jwks());
    signer.pay(&rig, json!({})).await.ran(201);

    issuer.will(status(500));
    Signer::ec("2").pay(&rig, json!({})).await.refused(503, "idempotency_auth_unavailable");
    signer.pay(&rig, json!({})).await.replayed(201);
}

/// Not a case, since it moves the runtime's clock.
#[tokio::test]
async fn a_key_that_was_withdrawn_stops_working_and_an_outage_is_outlasted() {
    let ((rig, issuer), signer) = (with_issuer(Front::Layer).await, Signer::ec("1"));
    let after = async |minutes: u64| {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(60 * minutes)).await;
        tokio::time::resume();
        signer.pay(&rig, json!({})).await
    };
    issuer.will(signer.jwks());
    after(0).await.ran(201);
    issuer.will(status(500));
    after(6).await.replayed(201);
    issuer.will(status(500));
    after(60).await.refused(503, "idempotency_auth_unavailable");
    issuer.will(Signer::ec("2").jwks());
    after(1).await.refused(401, UNKNOWN);
}

async fn unsafe_settings_stop_start_up(front: Front) {
    let public = file(Signer::ec("1").public_pem);
    let faults = [
        ("algorithms = 'HS256'".to_owned(), "exactly one of"),
        ("secret = 'x', algorithms = []".to_owned(), "algorithms must"),
        ("secret = 'x', algorithms = ['HS256', 'RS256']".to_owned(), "RS256 can't be used"),
        (format!("pem = '{}', algorithms = ['ES256', 'HS256']", public.display()), "HS256 can't be used"),
        (format!("jwks = '{}', algorithms = 'ES256'", public.display()), "not a JWKS"),
        ("pem = 'missing.pem', algorithms = 'ES256'".to_owned(), "missing.pem"),
    ];
    for (keys, cause) in faults {
        assert_has(&Rig::refusal(front, &config("'jwt'", &keys)).await, &["jwt", cause]);
    }
    assert!(!format!("{:?}", crate::rig::settings(&config("'jwt'", SECRET))).contains("thirty-two"));
}

async fn a_token_that_will_be_refreshed_is_no_api_key(front: Front) {
    let rig = Rig::start(front, "caller = ['api-key', 'header:x-token', 'cookie:token']").await;
    let (signer, bare) = (Signer::shared(), rig.post().without("authorization"));
    let token = signer.token(json!({}));
    let carriers = [
        ("authorization", format!("Bearer {token}")),
        ("x-token", token.clone()),
        ("cookie", format!("token={token}")),
    ];
    for (header, value) in carriers {
        bare.clone().with(header, value).await.refused(401, UNKNOWN).says("`jwt` or `auth-url`");
    }
    for lasting in [json!({ "exp": null }), json!({ "exp": now() + 365 * 86_400 })] {
        signer.pay(&rig, lasting).await.ran(201);
    }
}

async fn a_token_under_any_scheme_is_verified(front: Front) {
    let (rig, signer) = (Rig::start(front, &config("'jwt', 'api-key'", SECRET)).await, Signer::shared());
    signer.pay(&rig, json!({})).await.ran(201);
    for scheme in ["DPoP ", "JWT ", ""] {
        let pay = |signer: &Signer| {
            rig.post().with("authorization", scheme.to_owned() + &signer.token(json!({ "jti": "2" })))
        };
        pay(&signer).await.replayed(201);
        pay(&Signer::hmac("another secret of thirty-two bytes")).await.refused(401, UNKNOWN);
    }
}

#[tokio::test]
async fn check_fails_on_a_jwks_or_auth_url_that_leads_nowhere() {
    let nothing = serve(axum::Router::new()).await;
    let jwks = config("'jwt'", &format!("jwks = 'http://{nothing}/jkws.json', algorithms = 'ES256'"));
    let auth =
        format!("caller = 'auth-url'\nauth-url = {{ url = 'http://{nothing}/auht', identity-header = 'x-user' }}");
    for (settings, path) in [(jwks, "/jkws.json"), (auth, "/auht")] {
        let settings = crate::rig::settings(&format!("upstream = 'http://{nothing}'\n{settings}"));
        assert_has(&settings.check().await.unwrap_err().to_string(), &[path, "404"]);
    }
}

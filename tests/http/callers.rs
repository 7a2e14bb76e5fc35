//! Whose key it is.

use crate::app::{App, closed_port, serve, status};
use crate::rig::{Front, Rig, assert_has, settings};

cases! {
    an_unnamed_credential_is_anonymous_only_with_a_uuid_key,
    two_callers_share_nothing,
    a_caller_who_is_absent_or_unclear_is_refused,
    every_source_that_is_present_counts_under_its_own_name,
    a_cookie_identifies,
    anonymous_takes_only_those_whom_nothing_else_identifies,
    a_tenant_divides_callers_but_identifies_nobody,
    a_route_can_have_its_own_callers,
    an_identity_never_changes,
    nothing_starts_without_a_caller,
    an_auth_endpoint_names_the_caller_and_can_revoke,
    an_auth_endpoint_that_is_down_gets_503,
    credentials_that_name_nobody_are_not_taken_for_anonymous,
}

const UNKNOWN: &str = "idempotency_caller_unknown";

async fn two_callers_share_nothing(front: Front) {
    let rig = Rig::start(front, "").await;
    let bob = rig.post().with("authorization", "Bearer bob");
    rig.post().await.ran(201);
    let alices_id = rig.app.got("idempotency-id");
    bob.clone().await.ran(201);
    assert_ne!(rig.app.got("idempotency-id"), alices_id);
    assert_eq!(bob.await.replayed(201).json()["id"], 2);
    for alice in ["Bearer alice", "bearer alice", "Bearer   alice"] {
        assert_eq!(rig.post().with("authorization", alice).await.replayed(201).json()["id"], 1);
    }
    rig.post().with("authorization", "Bearer carol").json("{}").await.ran(201);
}

async fn a_caller_who_is_absent_or_unclear_is_refused(front: Front) {
    let rig = Rig::start(front, "").await;
    rig.post().without("authorization").await.refused(401, UNKNOWN).says("Authorization");
    rig.post().with("authorization", "").await.refused(401, UNKNOWN).says("empty");
    rig.post().with("authorization", "Bearer ").await.refused(401, UNKNOWN).says("no credentials");
    rig.post().add("authorization", "Bearer bob").await.refused(401, UNKNOWN).says("two different values");
    assert_eq!(rig.app.runs(), 0);
    rig.post().add("authorization", "Bearer alice").await.ran(201);
}

async fn every_source_that_is_present_counts_under_its_own_name(front: Front) {
    let rig = Rig::start(front, "caller = ['api-key', 'header:X-User', 'header:X-App']").await;
    let bare = rig.post().without("authorization");
    let callers = [
        rig.post(),
        rig.post().with("x-user", "1"),
        rig.post().with("x-user", "2"),
        bare.clone().with("x-user", "1"),
        bare.with("x-app", "1"),
    ];
    for caller in callers {
        caller.clone().await.ran(201);
        caller.await.replayed(201);
    }
}

async fn a_cookie_identifies(front: Front) {
    let rig = Rig::start(front, "caller = 'cookie:sid'").await;
    rig.post().with("cookie", "theme=dark; sid=1").await.ran(201);
    rig.post().add("cookie", "sid2=9").add("cookie", "sid=\"1\";theme=light").await.replayed(201);
    rig.post().with("cookie", "sid=2").await.ran(201);
    for unclear in ["xsid=1; SID=1", "sid=", "sid=1; sid=2"] {
        rig.post().with("cookie", unclear).await.refused(401, UNKNOWN);
    }
}

async fn anonymous_takes_only_those_whom_nothing_else_identifies(front: Front) {
    let rig = Rig::start(front, "caller = ['anonymous', 'api-key']").await;
    rig.post().await.ran(201);
    rig.post().without("authorization").await.ran(201);
    assert_eq!(rig.post().without("authorization").await.replayed(201).json()["id"], 2);
    rig.post().with("authorization", "").await.refused(401, UNKNOWN);
}

async fn a_tenant_divides_callers_but_identifies_nobody(front: Front) {
    let rig = Rig::start(front, "tenant = ['Host', 'X-Tenant']").await;
    rig.post().await.ran(201);
    rig.post().with("host", "API.test").await.replayed(201);
    rig.post().with("host", "other.test").await.ran(201);
    rig.post().with("x-tenant", "a").await.ran(201);
    rig.post().with("x-tenant", "a").add("x-tenant", "b").await.refused(401, UNKNOWN);
    rig.post().with("x-tenant", "a").without("authorization").await.refused(401, UNKNOWN);
}

async fn a_route_can_have_its_own_callers(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/hook', caller = 'header:x-sender' }]").await;
    let hook = rig.call("POST /hook").key("k");
    hook.clone().await.refused(401, UNKNOWN).says("x-sender");
    hook.clone().with("x-sender", "bank").await.ran(201);
    hook.with("x-sender", "bank").without("authorization").await.replayed(201);
}

/// A failure here means that a retry across an upgrade would be a new caller's, and run again.
async fn an_identity_never_changes(front: Front) {
    let rig = Rig::start(front, "tenant = 'host'").await;
    rig.post().await.ran(201);
    assert_eq!(&rig.app.got("idempotency-id")[..32], "51255b798078ebe43dc7537d95f4ba5c");
}

async fn nothing_starts_without_a_caller(front: Front) {
    let choices = ["jwt", "auth-url", "api-key", "header:NAME", "cookie:NAME", "anonymous"];
    let mut settings = settings("");
    settings.caller.clear();
    assert_has(&Rig::try_start(front, settings.clone()).await.err().unwrap().to_string(), &choices);
    settings.caller.push(onceward::CallerSource::Header(http::header::AUTHORIZATION));
    assert_has(&Rig::try_start(front, settings).await.err().unwrap().to_string(), &choices);
    assert_has(&Rig::refusal(front, "tenant = 'Authorization'").await, &["tenant", "run twice"]);
    assert_has(&Rig::refusal(front, "caller = 'jwt'").await, &["`jwt` settings"]);
    assert_has(&Rig::refusal(front, "route = [{ path = '/a', caller = 'auth-url' }]").await, &["route /a", "url"]);
}

fn auth_url(address: std::net::SocketAddr) -> String {
    format!("caller = 'auth-url'\nauth-url = {{ url = 'http://{address}/auth', identity-header = 'X-User' }}")
}

async fn an_auth_endpoint_names_the_caller_and_can_revoke(front: Front) {
    let auth = App::default();
    let rig = Rig::start(front, &auth_url(serve(auth.router()).await)).await;
    auth.will([("x-user", "alice")]);
    let call = rig.call("PUT /pay?a=1").key("k").json("{}");
    call.clone().with("x-user", "forged").with("x-forwarded-uri", "/forged").await.ran(201);
    let asked = ["authorization", "x-forwarded-method", "x-forwarded-uri", "x-forwarded-host", "x-user"];
    assert_eq!(asked.map(|name| auth.got(name)), ["Bearer alice", "PUT", "/pay?a=1", "api.test", ""]);
    assert!(auth.last().body().is_empty());

    auth.will([("x-user", "alice")]);
    call.clone().with("authorization", "Bearer refreshed").await.replayed(201);
    auth.will((status(403), "revoked"));
    assert_eq!(call.clone().await.ran(403).body, "revoked");
    auth.will((status(302), [("location", "/login")]));
    assert_eq!(call.clone().await.ran(302).header("location"), "/login");
    auth.will(status(200));
    call.clone().await.refused(401, UNKNOWN);
    auth.will(status(500));
    call.clone().await.refused(503, "idempotency_auth_unavailable");
    assert_eq!((auth.runs(), rig.app.runs()), (6, 1));

    auth.will([("x-user", "bob")]);
    call.await.ran(201);
}

async fn credentials_that_name_nobody_are_not_taken_for_anonymous(front: Front) {
    let settings = auth_url(serve(App::default().router()).await).replace("'auth-url'", "['auth-url', 'anonymous']");
    let rig = Rig::start(front, &settings).await;
    rig.post().await.refused(401, UNKNOWN).says("x-user");
    rig.post().without("authorization").await.ran(201);
}

async fn an_auth_endpoint_that_is_down_gets_503(front: Front) {
    let (_port, address) = closed_port();
    let rig = Rig::start(front, &auth_url(address)).await;
    rig.post().await.refused(503, "idempotency_auth_unavailable");
    rig.call("POST /pay").await.ran(201);
}

async fn an_unnamed_credential_is_anonymous_only_with_a_uuid_key(front: Front) {
    let rig = Rig::start(front, "caller = ['api-key', 'anonymous']").await;
    let nobody = rig.post().without("authorization").with("user-agent", "curl").key("checkout-1");
    nobody.clone().await.ran(201);
    for header in ["cookie", "x-api-key", "x-auth-token", "x-forwarded-user"] {
        nobody.clone().with(header, "session=1").await.refused(401, UNKNOWN).says(header);
    }
    let somebody = nobody.with("cookie", "session=1");
    somebody.clone().key("00000000-0000-0000-0000-000000000000").await.refused(401, UNKNOWN);
    somebody.key("0192f0c1-7b3a-7c4e-9d21-5a6b7c8d9e0f").await.ran(201);
}

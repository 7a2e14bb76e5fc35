//! Which two requests under one key are the same.

use serde_json::json;

use crate::client::Call;
use crate::rig::{Front, Rig};

cases! {
    targets_are_compared_by_meaning,
    json_is_compared_by_meaning,
    forms_and_uploads_are_compared_by_meaning,
    bytes_that_would_be_read_differently_differ,
    a_route_can_ignore_fields,
}

const SAME: &[&str] = &[];
const BODY: &[&str] = &["body"];

/// Sends both under a new key, and checks the parts that differ, and that the first result stands.
async fn compare(rig: &Rig, first: Call, second: Call, differs: &[&str]) {
    let key = format!("pair-{}", rig.app.runs());
    let result = first.clone().key(&key).await.ran(201);
    let reply = second.key(&key).await;
    let found = if reply.status == 422 { reply.refused(422, "idempotency_key_reused").json() } else { json!({}) };
    assert_eq!(found.get("differs").unwrap_or(&json!([])), &json!(differs), "after {:?}", rig.app.last());
    assert_eq!(first.key(&key).await.replayed(201).body, result.body);
    assert_eq!(format!("pair-{}", rig.app.runs() - 1), key);
}

async fn targets_are_compared_by_meaning(front: Front) {
    let rig = Rig::start(front, "").await;
    let pairs: &[(&str, &str, &[&str])] = &[
        ("POST /%7Ea/%2f", "POST /~%61/%2F", SAME),
        ("POST /t?a=1&b=x+y", "POST /t?b=x%20y&%61=1", SAME),
        ("POST /t?a=1&b=2&a=3", "POST /t?b=2&a=1&a=3", SAME),
        ("POST /t?a%5B%5D=x%2Fy", "POST /t?a[]=x/y&", SAME),
        ("POST /t?", "POST /t", SAME),
        ("POST /a", "PUT /a", &["method"]),
        ("POST /a/1/notes", "POST /a/2/notes", &["path"]),
        ("POST /a%2Fb", "POST /a/b", &["path"]),
        ("POST /a+b", "POST /a%20b", &["path"]),
        ("POST /a", "POST /A", &["path"]),
        ("POST /a", "POST /a/", &["path"]),
        ("POST /%zz", "POST /%25zz", &["path"]),
        ("POST /transfer?to=a", "POST /transfer?to=b", &["query"]),
        ("POST /t?a=1&a=2", "POST /t?a=2&a=1", &["query"]),
        ("POST /t?a=%2B", "POST /t?a=+", &["query"]),
        ("POST /t?a", "POST /t?a=", &["query"]),
        ("POST /t?a=%ff", "POST /t?a=%fe", &["query"]),
        ("POST /t?a=%2%35", "POST /t?a=%25", &["query"]),
        ("POST /t?a=1;b=2", "POST /t?a=1%3Bb=2", &["query"]),
        ("POST /t?a=1%26b=2", "POST /t?a=1&b=2", &["query"]),
        ("POST /t?i[][a]=1&i[][b]=2&i[][a]=3", "POST /t?i[][a]=1&i[][a]=3&i[][b]=2", &["query"]),
        ("POST /a?x=1", "DELETE /b?x=2", &["method", "path", "query"]),
    ];
    for (first, second, differs) in pairs {
        compare(&rig, rig.call(first), rig.call(second), differs).await;
    }
    compare(&rig, rig.post(), rig.post().with("x-http-method-override", "DELETE"), &["method"]).await;
    compare(&rig, rig.post(), rig.post().with("x-request-id", "2").with("host", "other"), SAME).await;
}

async fn json_is_compared_by_meaning(front: Front) {
    let rig = Rig::start(front, "").await;
    let nested = |depth, inner| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    let large = |a, b| format!(r#"{{"{a}":"{0}","{b}":"{0}"}}"#, "x".repeat(500_000));
    let pairs: &[(&str, &str, &[&str])] = &[
        (r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#, SAME),
        (r#"[{"x":{"a":1,"b":2}}]"#, "\u{feff} [ {\"x\" :\r\n\t{\"b\":2, \"a\":1}} ] ", SAME),
        (r#"{"é/":"😀"}"#, r#"{"\u00E9\/":"\ud83d\ude00"}"#, SAME),
        ("[1,1,1,0,1200]", "[1.0,10e-1,0.1E+1,-0.0,1.2e3]", SAME),
        (r#"{"a":1,"b":0,"a":2}"#, r#"{"b":0,"a":1,"a":2}"#, SAME),
        (&nested(128, "1"), &nested(128, " 1"), SAME),
        (&large("a", "b"), &large("b", "a"), SAME),
        ("{broken", "{broken", SAME),
        ("[1,2]", "[2,1]", BODY),
        ("9007199254740992", "9007199254740993", BODY),
        ("0.1", "0.10000000000000000001", BODY),
        ("1e400", "1e401", BODY),
        ("1", "\"1\"", BODY),
        ("1", "-1", BODY),
        (r#"{"a":null}"#, "{}", BODY),
        (r#"{"a":1,"a":2}"#, r#"{"a":2,"\u0061":1}"#, BODY),
        (r#"{"a":1,"a":2}"#, r#"{"a":2}"#, BODY),
        (r#""\ud800""#, r#""\ud801""#, BODY),
        (&nested(129, "1"), &nested(129, " 1"), BODY),
        (&large("a", "b"), &large("a", "c"), BODY),
        ("{broken", "{ broken", BODY),
        ("{}", "{}{}", BODY),
        ("{}", "", BODY),
    ];
    for (first, second, differs) in pairs {
        compare(&rig, rig.post().json(first), rig.post().json(second), differs).await;
        assert!(rig.app.last().body() == first, "the application got other bytes");
    }
    let types = [
        ("application/json", "Application/JSON ; Charset=\"UTF-8\"; v=2"),
        ("application/json", "application/json;charset=ISO-8859-1"),
        ("application/vnd.api+json", "application/vnd.api+JSON"),
    ];
    for (one, other) in types {
        compare(&rig, rig.post().body(one, "[1]"), rig.post().body(other, "[ 1 ]"), SAME).await;
    }
}

async fn forms_and_uploads_are_compared_by_meaning(front: Front) {
    let rig = Rig::start(front, "").await;
    let form = |body| rig.post().body("application/x-www-form-urlencoded", body);
    compare(&rig, form("a=x+y&m[k]=1"), form("m%5Bk%5D=1&a=x%20y"), SAME).await;
    compare(&rig, form("a=1&a=2"), form("a=2&a=1"), BODY).await;

    let upload = |boundary: &str, name: &str, file: &str, content: &str| {
        let head = format!("Content-Disposition: form-data; name=\"{name}\"; filename=\"{file}\"");
        let body = format!("--{boundary}\r\n{head}\r\n\r\n{content}\r\n--{boundary}--\r\n");
        rig.post().body(&format!("multipart/form-data; boundary=\"{boundary}\""), body)
    };
    let first = || upload("AAA", "f", "a.txt", "hello");
    compare(&rig, first(), upload("----Other42", "f", "a.txt", "hello"), SAME).await;
    compare(&rig, first(), upload("AAA", "f", "a.txt", "hellp"), BODY).await;
    compare(&rig, first(), upload("AAA", "g", "a.txt", "hello"), BODY).await;
    compare(&rig, first(), upload("AAA", "f", "b.txt", "hello"), BODY).await;
    compare(&rig, first(), upload("AAA", "f", "a.txt", "hello\r\n--AAA\r\n\r\nmore"), BODY).await;
    compare(&rig, upload("AAA", "f", "a", "x--AAA"), upload("BBB", "f", "a", "x--BBB"), BODY).await;
    compare(&rig, upload("AAA", "f", "a", "x\n--AAA\n"), upload("BBB", "f", "a", "x\n--AAA\n"), BODY).await;
}

async fn bytes_that_would_be_read_differently_differ(front: Front) {
    let rig = Rig::start(front, "").await;
    let typed = |content_type, body: &str| rig.post().body(content_type, body);
    compare(&rig, typed("text/plain", "a"), typed("Text/Plain; charset=UTF-8", "a"), SAME).await;
    compare(&rig, typed("text/plain", ""), rig.call("POST /pay"), SAME).await;
    compare(&rig, typed("text/plain", "[1]"), typed("text/plain", "[ 1]"), BODY).await;
    compare(&rig, typed("text/plain", "[1]"), typed("application/json", "[1]"), BODY).await;
    compare(&rig, typed("application/merge-patch+json", "{}"), typed("application/json", "{}"), BODY).await;
    compare(&rig, typed("application/json", "\"é\""), typed("application/json;charset=latin1", "\"é\""), BODY).await;
    compare(&rig, typed("text/csv; header=present", "a"), typed("text/csv; header=absent", "a"), BODY).await;
    compare(&rig, rig.post(), rig.post().with("content-encoding", "gzip"), BODY).await;
    compare(&rig, rig.post(), rig.post().add("content-type", "text/plain"), BODY).await;
}

async fn a_route_can_ignore_fields(front: Front) {
    let rig = Rig::start(front, "route = [{ path = '/pay', ignore = ['/url', '/a~1b/0/t', '/l/1', 'trace'] }]").await;
    let pairs = [
        (r#"{"file":"f","url":"t1"}"#, r#"{"file":"f","url":"t2"}"#, SAME),
        (r#"{"file":"f","url":{"x":1}}"#, r#"{"file":"f"}"#, SAME),
        (r#"{"a/b":[{"t":1}],"l":[1,2]}"#, r#"{"a/b":[{"t":2}],"l":[1,3]}"#, SAME),
        (r#"{"file":"f","url":"t1"}"#, r#"{"file":"g","url":"t1"}"#, BODY),
        (r#"{"x":{"url":1}}"#, r#"{"x":{"url":2}}"#, BODY),
        (r#"{"a/b":[0,{"t":1}]}"#, r#"{"a/b":[0,{"t":2}]}"#, BODY),
        (r#"{"trace":1}"#, r#"{"trace":2}"#, BODY),
    ];
    for (first, second, differs) in pairs {
        compare(&rig, rig.post().json(first), rig.post().json(second), differs).await;
    }
    compare(&rig, rig.call("POST /pay?trace=1&a=1"), rig.call("POST /pay?a=1&%74race=2"), SAME).await;
    compare(&rig, rig.call("POST /other?trace=1"), rig.call("POST /other?trace=2"), &["query"]).await;
}

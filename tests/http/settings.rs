//! Settings as people write them.

use std::path::Path;

use onceward::GatewaySettings;

use crate::app::{closed_port, listen};
use crate::rig::{Front, Rig, assert_has, settings};

#[test]
fn a_bad_value_is_named_with_its_line() {
    let faults = [
        ("\nupstreem = 'http://a'", "upstreem"),
        ("\nupstream = 'localhost:3000'", "not a URL"),
        ("\nupstream = 'http://a:99999'", "not a URL"),
        ("\nupstream = 'http://a/api'", "has a path"),
        ("\nupstream = 'http://me:word@a'", "password"),
        ("\ncaller = ['apikey']", "cookie:NAME"),
        ("\ncaller = 'Header: Authorization'", "refreshed"),
        ("\ntenant = 'X Tenant'", "not a header name"),
        ("\ncors-origins = ['app.test']", "origin"),
        ("\ntimeout = 600", "120s"),
        ("\ntimeout = '0s'", "above zero"),
        ("\nmax-request = 'lots'", "10MiB"),
        ("[limits]\nconection = 1", "connections"),
        ("[jwt]\nalgorithms = 'none'", "RS256"),
        ("[[route]]\npath = 'pay'", "start with /"),
        ("[[route]]\npath = '/pay/:id'", "{name}"),
        ("[[route]]\npath = '/pay/*'", "{*rest}"),
        ("[[route]]\npath = '/pay/{id'", "brace"),
        ("[[route]]\nmethod = 'PSOT'", "PSOT"),
        ("[[route]]\nmethod = ['POST', 'GET']", "never uses a key"),
        ("[[route]]\nlevel = 'requierd'", "required"),
        ("[[route]]\nignore = '$.url'", "JSON pointer"),
        ("[[route]]\nstore_body = false", "store-body"),
    ];
    for (toml, cause) in faults {
        assert_has(&toml::from_str::<GatewaySettings>(toml).unwrap_err().to_string(), &["line 2", cause]);
    }
}

#[tokio::test]
async fn settings_that_cannot_work_together_stop_start_up() {
    let faults = [
        ("route = [{ path = '/a/{x}' }, { path = '/A/{y}/', method = 'PUT' }]", "already set by the route /a/{x}"),
        ("route = [{ path = '/a', release-on = 42 }]", "route /a: release-on: 42"),
        ("max-request = '1GiB'", "buffer-memory"),
        ("openapi-prefix = '/v1'", "openapi is not"),
        ("tls = { cert = 'missing.crt', key = 'missing.key' }", "missing.crt"),
    ];
    for (toml, cause) in faults {
        assert_has(&Rig::refusal(Front::Gateway, toml).await, &[cause]);
    }
    assert_has(&settings("").check().await.unwrap_err().to_string(), &["`upstream` is not set"]);
}

#[tokio::test]
async fn a_port_in_use_is_named() {
    let (_holder, listen) = listen().await;
    let error = Rig::try_start(Front::Gateway, GatewaySettings { listen, ..settings("") }).await.err().unwrap();
    assert_has(&error.to_string(), &[&listen.to_string()]);
}

#[tokio::test]
async fn a_check_fails_on_a_url_that_is_down_without_showing_its_query() {
    let (_port, address) = closed_port();
    let settings = settings(&format!("upstream = 'http://{address}'\nopenapi = 'http://{address}/doc?token=hunter2'"));
    let message = settings.check().await.unwrap_err().to_string();
    assert!(message.contains("/doc") && !message.contains("hunter2"), "{message}");
}

#[test]
fn file_names_are_relative_to_the_configuration() {
    let jwt = "jwt = { jwks = 'https://idp.test/keys', issuer = 'i', audience = 'a', algorithms = 'RS256' }";
    let mut settings = settings(&format!("openapi = 'api.yaml'\ntls = {{ cert = 'a.crt', key = '/a.key' }}\n{jwt}"));
    settings.resolve_paths(Path::new("/etc/onceward"));
    assert_eq!(settings.openapi.unwrap(), "/etc/onceward/api.yaml");
    assert_eq!(settings.jwt.unwrap().jwks.unwrap(), "https://idp.test/keys");
    let tls = settings.tls.unwrap();
    assert_eq!((tls.cert.to_str(), tls.key.to_str()), (Some("/etc/onceward/a.crt"), Some("/a.key")));
}

#[test]
fn the_guides_configuration_parses() {
    #[derive(serde::Deserialize)]
    struct File {
        #[serde(rename = "gateway")]
        _gateway: GatewaySettings,
    }

    let examples: Vec<_> = include_str!("../../docs/protect-an-api.md").split("```toml").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        toml::from_str::<File>(example.split("```").next().unwrap()).unwrap();
    }
}

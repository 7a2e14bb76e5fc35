//! The request that every key is sent with: the demo's payment, or the user's own.

use anyhow::Context;
use anyhow::ensure;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue, Method, Request, Uri};

use crate::demo::routes::SAMPLE_PAYMENT;

pub const PAYMENTS: &str = "/v1/demo/payments";
const PLACEHOLDER: &str = "{key}";

#[derive(clap::Args)]
#[command(next_help_heading = "Your own API")]
pub struct SampleFlags {
    /// The URL to send each request to, in place of the demo API. It gets real writes: use a test system
    #[arg(long, value_name = "URL")]
    upstream: Option<String>,
    /// The request's method [default: POST]
    #[arg(short = 'X', long, requires = "upstream")]
    method: Option<String>,
    /// A header of the request; Content-Type is application/json unless one says otherwise
    #[arg(short = 'H', long, value_name = "NAME: VALUE", requires = "upstream")]
    header: Vec<String>,
    /// The request's body. Here, in the URL and in headers, {key} stands for the request's key
    #[arg(short, long, value_name = "TEXT|@FILE", requires = "upstream")]
    data: Option<String>,
}

pub struct Sample {
    /// The scheme and host of the user's API.
    pub origin: Option<String>,
    method: Method,
    path: String,
    headers: Vec<(String, String)>,
    body: Bytes,
}

impl SampleFlags {
    pub fn read(self) -> anyhow::Result<Sample> {
        let Some(url) = self.upstream else {
            let (method, body) = (Method::POST, SAMPLE_PAYMENT.into());
            return Ok(Sample { origin: None, method, path: PAYMENTS.to_owned(), headers: Vec::new(), body });
        };
        let unusable = || format!("--upstream {url:?} is not a URL such as http://127.0.0.1:3000/v1/payments");
        let uri: Uri = url.trim().parse().with_context(unusable)?;
        let (scheme, host) = uri.scheme_str().zip(uri.authority()).with_context(unusable)?;
        ensure!(matches!(scheme, "http" | "https"), unusable());
        let method = self.method.as_deref().unwrap_or("POST").trim().to_uppercase();
        let is_write = matches!(&*method, "POST" | "PUT" | "PATCH" | "DELETE");
        ensure!(is_write, "--method {method:?} uses no key; choose POST, PUT, PATCH or DELETE");
        let header = |header: &String| {
            let (name, value) = header.split_once(':').context("a --header has no colon; write it as `Name: value`")?;
            anyhow::Ok((name.trim().to_owned(), value.trim().to_owned()))
        };
        let data = self.data.unwrap_or_default();
        let body = match data.strip_prefix('@') {
            Some(file) => std::fs::read(file).with_context(|| format!("cannot read --data @{file}"))?,
            None => data.into_bytes(),
        };
        let sample = Sample {
            origin: Some(format!("{scheme}://{host}")),
            method: method.parse()?,
            path: uri.path().to_owned() + &uri.query().map(|query| format!("?{query}")).unwrap_or_default(),
            headers: self.header.iter().map(header).collect::<Result<_, _>>()?,
            body: Bytes::copy_from_slice(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body)),
        };
        sample.request("key", false)?;
        Ok(sample)
    }
}

impl Sample {
    /// With `is_misuse` it has one more query parameter, which makes it another request.
    pub fn request(&self, key: &str, is_misuse: bool) -> anyhow::Result<Request<Bytes>> {
        let mut path = self.path.replace(PLACEHOLDER, key);
        if is_misuse {
            path += if path.contains('?') { "&chaos=misuse" } else { "?chaos=misuse" };
        }
        let body = str::from_utf8(&self.body).map_or(self.body.clone(), |text| text.replace(PLACEHOLDER, key).into());
        let mut request = Request::builder().method(&self.method).uri(path).body(body)?;
        let headers = request.headers_mut();
        for (name, value) in &self.headers {
            let unusable = || format!("the --header {name:?} cannot be sent");
            let value = value.replace(PLACEHOLDER, key).parse().with_context(unusable)?;
            headers.append(name.parse::<HeaderName>().with_context(unusable)?, value);
        }
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        headers.insert(onceward::IDEMPOTENCY_KEY, key.parse()?);
        Ok(request)
    }
}

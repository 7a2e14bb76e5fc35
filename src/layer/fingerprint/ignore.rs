//! The `ignore` setting.

use super::uri;
use crate::setting::ConfigError;

/// The fields that a route leaves out of the comparison.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Ignore {
    /// As the settings have them.
    pub(crate) fields: Vec<String>,
    /// JSON pointers, as their unescaped steps.
    pub(super) pointers: Vec<Vec<String>>,
    /// Query and form names, in their canonical spelling.
    pub(super) names: Vec<Vec<u8>>,
}

impl Ignore {
    pub(crate) fn new(fields: &[impl AsRef<str>]) -> Result<Self, ConfigError> {
        let mut ignore = Self::default();
        for field in fields.iter().map(|field| field.as_ref().trim()) {
            ignore.fields.push(field.to_owned());
            if let Some(pointer) = field.strip_prefix('/') {
                let steps = pointer.split('/').map(|step| step.replace("~1", "/").replace("~0", "~"));
                ignore.pointers.push(steps.collect());
            } else if field.is_empty() || field.starts_with("$.") {
                let hint = "a JSON pointer such as /metadata/sentAt, nor a query name";
                return Err(ConfigError(format!("ignore: `{field}` is neither {hint}")));
            } else {
                ignore.names.push(uri::form_text(field.as_bytes()).into_owned());
            }
        }
        Ok(ignore)
    }
}

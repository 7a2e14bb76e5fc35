//! Joins the parts of what is hashed.

/// Appends `part` after its length, so that no two lists of parts give the same bytes.
pub(crate) fn push_part(out: &mut Vec<u8>, part: &[u8]) {
    out.extend_from_slice(&(part.len() as u64).to_le_bytes());
    out.extend_from_slice(part);
}

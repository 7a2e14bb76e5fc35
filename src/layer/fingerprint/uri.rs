//! The canonical spelling of paths, queries and form bodies.

use std::borrow::Cow;

use super::parts::push_part;

/// Decodes the escapes that RFC 3986 calls equivalent, and no others. Dot segments stay: not every server drops them.
pub(super) fn path(path: &[u8]) -> Cow<'_, [u8]> {
    respell(path, b'+', |byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
}

/// Decodes a name or value. Some servers split at a bare `;` or `,`, so those differ from their escapes.
pub(super) fn form_text(text: &[u8]) -> Cow<'_, [u8]> {
    respell(text, b' ', |byte| !b"%;,".contains(&byte))
}

/// In the result, `%XX` is an escape that was kept, and `%%` is a `%` that began no escape.
fn respell(text: &[u8], plus: u8, decodes: impl Fn(u8) -> bool) -> Cow<'_, [u8]> {
    if memchr::memchr2(b'%', b'+', text).is_none() {
        return Cow::Borrowed(text);
    }
    let mut out = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        let mut decoded = [0];
        match (byte, rest.split_at_checked(2)) {
            (b'%', Some((digits, after))) if hex::decode_to_slice(digits, &mut decoded).is_ok() => {
                rest = after;
                match decodes(decoded[0]) {
                    true => out.push(decoded[0]),
                    false => out.extend([b'%', digits[0].to_ascii_uppercase(), digits[1].to_ascii_uppercase()]),
                }
            }
            (b'%', _) => out.extend(b"%%"),
            (b'+', _) => out.push(plus),
            _ => out.push(byte),
        }
    }
    Cow::Owned(out)
}

/// Appends a query's or form's fields, sorted by name. The values of one name keep their order.
pub(super) fn form(text: &[u8], ignored: &[Vec<u8>], out: &mut Vec<u8>) {
    let fields = text.split(|&byte| byte == b'&').filter(|field| !field.is_empty()).map(|field| {
        let (name, value) = field.split_at(memchr::memchr(b'=', field).unwrap_or(field.len()));
        // The value keeps its `=`, since `a` and `a=` can mean null and empty.
        (form_text(name), value)
    });
    let mut fields: Vec<_> = fields.filter(|(name, _)| !ignored.iter().any(|other| **other == **name)).collect();
    fields.sort_by(|(one, _), (other, _)| list_name(one).cmp(list_name(other)));
    for (name, value) in fields {
        push_part(out, &name);
        push_part(out, &form_text(value));
    }
}

/// `items[][sku]` and `items[][count]` fill one list in the order that they come, so they sort as one name.
fn list_name(name: &[u8]) -> &[u8] {
    name.windows(2).position(|pair| pair == b"[]").map_or(name, |at| &name[..at + 2])
}

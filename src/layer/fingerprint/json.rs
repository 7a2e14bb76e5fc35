//! The canonical spelling of a JSON text, made in one pass.
//!
//! A general parser would round numbers, merge repeated names, and build a tree many times the size of the text.
//! Each value here ends itself, so two different values never give the same bytes.

use std::io::Write;

use sha2::{Digest, Sha256};

use crate::setting::without_bom;

const DEEPEST: usize = 128;

/// A longer object is replaced by its digest, so that sorting the objects around it doesn't copy it again and again.
const LONGEST_INLINE: usize = 256;

/// Ends a string. It is in no UTF-8 text.
const END: u8 = 0xff;

/// The remaining steps of the ignored pointers that lead into the current value.
type Pointers<'a> = Vec<&'a [String]>;

/// Appends the canonical spelling. `None` if `text` isn't JSON or nests too deeply; `out` then holds a useless part.
pub(super) fn canonical(text: &[u8], ignored: &[Vec<String>], out: &mut Vec<u8>) -> Option<()> {
    let rest = std::str::from_utf8(without_bom(text)).ok()?.as_bytes();
    out.reserve(rest.len() + rest.len() / 2);
    let mut parser = Parser { rest, out, members: Vec::new(), scratch: Vec::new() };
    parser.value(0, &ignored.iter().map(Vec::as_slice).collect())?;
    parser.skip_space();
    parser.rest.is_empty().then_some(())
}

/// Where one member of an object is in the output.
struct Property {
    start: u32,
    name_end: u32,
    end: u32,
}

impl Property {
    fn name<'a>(&self, out: &'a [u8]) -> &'a [u8] {
        &out[self.start as usize..self.name_end as usize]
    }

    fn whole<'a>(&self, out: &'a [u8]) -> &'a [u8] {
        &out[self.start as usize..self.end as usize]
    }
}

struct Parser<'a> {
    rest: &'a [u8],
    out: &'a mut Vec<u8>,
    /// The members of every open object, the innermost last.
    members: Vec<Property>,
    scratch: Vec<u8>,
}

impl<'a> Parser<'a> {
    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.rest.split_at(self.rest.iter().take_while(|&&byte| wanted(byte)).count());
        self.rest = rest;
        taken
    }

    fn skip_space(&mut self) {
        self.take_while(|byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'));
    }

    fn eat(&mut self, text: &[u8]) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    /// Eats a mark that may follow white space.
    fn eat_mark(&mut self, mark: u8) -> bool {
        self.skip_space();
        self.eat(&[mark])
    }

    fn value(&mut self, depth: usize, pointers: &Pointers) -> Option<()> {
        self.skip_space();
        match *self.rest.first()? {
            b'{' | b'[' if depth == DEEPEST => None,
            b'{' => self.object(depth + 1, pointers),
            b'[' => self.array(depth + 1, pointers),
            b'"' => self.string(),
            first @ (b't' | b'f' | b'n') => {
                (self.eat(b"true") || self.eat(b"false") || self.eat(b"null")).then(|| self.out.push(first))
            }
            _ => self.number(),
        }
    }

    /// Reads the comma-separated items after an opening bracket.
    fn items(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        self.rest = &self.rest[1..];
        if self.eat_mark(close) {
            return Some(());
        }
        loop {
            item(self)?;
            if !self.eat_mark(b',') {
                return self.eat(&[close]).then_some(());
            }
        }
    }

    fn array(&mut self, depth: usize, pointers: &Pointers) -> Option<()> {
        self.out.push(b'[');
        let mut index = 0_usize;
        self.items(b']', |this| {
            let start = this.out.len();
            let inner = if pointers.is_empty() { Vec::new() } else { follow(pointers, index.to_string().as_bytes()) };
            index += 1;
            this.value(depth, &inner)?;
            if inner.iter().any(|steps| steps.is_empty()) {
                this.out.truncate(start);
                this.out.push(b'_');
            }
            Some(())
        })?;
        self.out.push(b']');
        Some(())
    }

    fn object(&mut self, depth: usize, pointers: &Pointers) -> Option<()> {
        let (object_start, first_member) = (self.out.len(), self.members.len());
        self.items(b'}', |this| {
            let start = this.out.len();
            this.string()?;
            let name_end = this.out.len() - 1;
            let inner = follow(pointers, &this.out[start + 1..name_end]);
            this.eat_mark(b':').then_some(())?;
            this.value(depth, &inner)?;
            match inner.iter().any(|steps| steps.is_empty()) {
                true => this.out.truncate(start),
                false => {
                    let end = this.out.len().try_into().ok()?;
                    this.members.push(Property { start: start as u32, name_end: name_end as u32, end });
                }
            }
            Some(())
        })?;

        let Self { out, members, scratch, .. } = self;
        // The values of a repeated name keep their order: some parsers take the first, and some the last.
        members[first_member..].sort_unstable_by(|a, b| a.name(out).cmp(b.name(out)).then(a.start.cmp(&b.start)));
        let sorted = members.drain(first_member..).map(|member| member.whole(out));
        let pieces = [&b"{"[..]].into_iter().chain(sorted).chain([&b"}"[..]]);
        scratch.clear();
        if out.len() - object_start + 2 > LONGEST_INLINE {
            scratch.push(b'H');
            scratch.extend(pieces.fold(Sha256::new(), Sha256::chain_update).finalize());
        } else {
            pieces.for_each(|piece| scratch.extend_from_slice(piece));
        }
        out.truncate(object_start);
        out.extend_from_slice(scratch);
        Some(())
    }

    fn string(&mut self) -> Option<()> {
        self.eat_mark(b'"').then(|| self.out.push(b'"'))?;
        loop {
            let plain = self.take_while(|byte| byte >= b' ' && byte != b'"' && byte != b'\\');
            self.out.extend_from_slice(plain);
            if !self.eat(b"\\") {
                return self.eat(b"\"").then(|| self.out.push(END));
            }
            let escaped = match *self.rest.split_off_first()? {
                same @ (b'"' | b'\\' | b'/') => same.into(),
                b'b' => '\u{8}',
                b'f' => '\u{c}',
                b'n' => '\n',
                b'r' => '\r',
                b't' => '\t',
                b'u' => self.unicode_escape()?,
                _ => return None,
            };
            self.out.extend_from_slice(escaped.encode_utf8(&mut [0; 4]).as_bytes());
        }
    }

    /// `None` for half of a surrogate pair, which parsers read in different ways.
    fn unicode_escape(&mut self) -> Option<char> {
        let first = self.code_unit()?;
        char::from_u32(first.into()).or_else(|| {
            self.eat(b"\\u").then_some(())?;
            char::decode_utf16([first, self.code_unit()?]).next()?.ok()
        })
    }

    fn code_unit(&mut self) -> Option<u16> {
        let mut unit = [0; 2];
        hex::decode_to_slice(self.rest.split_off(..4)?, &mut unit).ok()?;
        Some(u16::from_be_bytes(unit))
    }

    fn digits(&mut self) -> Option<&'a [u8]> {
        Some(self.take_while(|byte| byte.is_ascii_digit())).filter(|digits| !digits.is_empty())
    }

    /// Writes the significant digits and their power of ten.
    fn number(&mut self) -> Option<()> {
        let is_negative = self.eat(b"-");
        let whole = self.digits().filter(|digits| digits.len() == 1 || digits[0] != b'0')?;
        let fraction = if self.eat(b".") { self.digits()? } else { &[] };
        let mut power = 0_i128;
        if self.eat(b"e") || self.eat(b"E") {
            let sign = if !self.eat(b"+") && self.eat(b"-") { -1 } else { 1 };
            power = sign * i128::from(std::str::from_utf8(self.digits()?).ok()?.parse::<u64>().ok()?);
        }
        self.out.push(b'#');
        let start = self.out.len();
        self.out.extend(whole.iter().chain(fraction).skip_while(|&&digit| digit == b'0'));
        if self.out.len() > start {
            let zeros = self.out.iter().rev().take_while(|&&digit| digit == b'0').count();
            self.out.truncate(self.out.len() - zeros);
            self.out.extend(is_negative.then_some(b'-'));
            power += zeros as i128 - fraction.len() as i128;
            if power != 0 {
                write!(self.out, "e{power}").ok()?;
            }
        }
        self.out.push(b';');
        Some(())
    }
}

/// What is left of the pointers that go through `step`. An empty one points at the value there.
fn follow<'a>(pointers: &Pointers<'a>, step: &[u8]) -> Pointers<'a> {
    let split = pointers.iter().filter_map(|steps| steps.split_first());
    split.filter(|(first, _)| first.as_bytes() == step).map(|(_, rest)| rest).collect()
}

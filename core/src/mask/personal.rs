//! Email addresses, phone numbers, cards and IBANs. Ids, amounts, versions and times must not pass for any of them.

use super::names::names_an_id;
use super::pairs::name_before;
use super::{Kind, Span, before, byte_at, run_start, scan, starts_word};
use std::ops::Range;

/// The lengths of the groups of digits that cards are written in.
const CARDS: [&[usize]; 7] = [&[16], &[15], &[14], &[4, 4, 4, 4, 3], &[4, 4, 4, 4], &[4, 6, 5], &[4, 6, 4]];
/// Those of phone numbers that start with a trunk 0.
const NATIONAL: [&[usize]; 12] = [
    &[4, 2, 4, 4],
    &[2, 2, 2, 2, 2],
    &[2, 4, 4],
    &[2, 8],
    &[3, 4, 4],
    &[3, 3, 4],
    &[3, 8],
    &[4, 3, 4],
    &[4, 3, 3],
    &[4, 7],
    &[5, 6],
    &[5, 3, 3],
];
/// Each country that issues IBANs, with their length.
const IBANS: &str = "AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BI27 BR29 BY28 CH21 CR22 CY28 CZ24 DE22 DJ27 DK18 \
    DO28 EE20 EG29 ES24 FI18 FK18 FO18 FR27 GB22 GE22 GI23 GL18 GR27 GT28 HN28 HR21 HU28 IE22 IL23 IQ23 IS26 IT27 JO30 \
    KW30 KZ20 LB28 LC32 LI21 LT20 LU20 LV21 LY25 MC27 MD24 ME22 MK19 MN20 MR27 MT31 MU30 NI28 NL18 NO15 OM23 PK24 PL28 \
    PS29 PT25 QA29 RO24 RS22 RU33 SA24 SC31 SD18 SE24 SI19 SK24 SM27 SO23 ST25 SV28 TL23 TN24 TR26 UA29 VA22 VG24 XK20 \
    YE30";

pub(super) fn find(text: &[u8], spans: &mut Vec<Span>) {
    let emails = memchr::memchr2_iter(b'@', b'%', text).filter_map(|at| email(text, at));
    spans.extend(emails.map(|range| Span { range, kind: Kind::Email }));

    let mut from = 0;
    while let Some(start) = Some(scan::to_digit(text, from)).filter(|start| *start < text.len()) {
        let end = scan::past_digits(text, start);
        let found = number(text, start, end - start);
        from = match &found {
            Some(span) => span.range.end,
            // The rest of a hash holds nothing.
            None if byte_at(text, end).is_ascii_alphabetic() && before(text, start, 1) != b'%' => {
                scan::past_word(text, end)
            }
            None => end,
        };
        spans.extend(found);
    }
}

/// For a value whose name says that it is one.
pub(super) fn is_phone_number(text: &[u8]) -> bool {
    text.len() <= 32
        && (7..=18).contains(&digits(text).count())
        && text.iter().all(|b| b"0123456789+-./() x".contains(b))
}

fn email(text: &[u8], at: usize) -> Option<Range<usize>> {
    let domain = if text[at] == b'@' { at + 1 } else { text[at..].starts_with(b"%40").then_some(at + 3)? };
    // Accented Latin letters. Other scripts put no space before an address, and would be swallowed.
    let is_letter = |i: usize| matches!((before(text, i, 1), text[i]), (_, 0xc3..=0xc5) | (0xc3..=0xc5, 0x80..=0xbf));
    let in_domain = |i: &usize| text[*i].is_ascii_alphanumeric() || matches!(text[*i], b'.' | b'-') || is_letter(*i);
    let end = (domain..text.len()).take_while(in_domain).last()? + 1;
    let end = run_start(text, end, |byte| byte == b'.' || byte == b'-').max(domain);
    let last_label = run_start(text, end, |byte| byte.is_ascii_alphabetic()).max(domain);
    if end - last_label < 2 || last_label < domain + 2 || text[last_label - 1] != b'.' {
        return None;
    }
    // A systemd unit, or an image for a dense screen.
    if "service socket timer mount scope png jpg jpeg svg webp"
        .split(' ')
        .any(|word| word.as_bytes() == &text[last_label..end])
    {
        return None;
    }
    let in_local = |i: &usize| {
        // As in O'Brien. Any other is a quote.
        let apostrophe = text[*i] == b'\'' && matches!(before(text, *i, 1), b'o' | b'O' | b'd' | b'D');
        let escape = before(text, *i, 1) == b'\\';
        let plus = text[*i..].starts_with(b"%2B");
        (text[*i].is_ascii_alphanumeric() && !escape)
            || matches!(text[*i], b'.' | b'_' | b'+' | b'-')
            || plus
            || apostrophe
            || is_letter(*i)
    };
    let start = (0..at).rev().take_while(in_local).last()?;
    let start = if before(text, start, 1) == b'%' { (start + 2).min(at) } else { start };
    // A URL's user is not an address.
    (start < at && !text[..start].ends_with(b"://") && &text[start..at] != b"git").then_some(start..end)
}

/// What the `length` digits at `start` begin, or follow the first letters of.
fn number(text: &[u8], start: usize, length: usize) -> Option<Span> {
    let span = |kind, from| move |end| Span { range: from..end, kind };
    match (before(text, start, 2), before(text, start, 1)) {
        (_, b'+') if starts_word(text, start - 1) => international(text, start).map(span(Kind::Phone, start - 1)),
        (first, second) if first.is_ascii_alphabetic() && second.is_ascii_alphabetic() => (length >= 2
            && starts_word(text, start - 2))
        .then(|| iban(text, start - 2))?
        .map(span(Kind::Iban, start - 2)),
        (_, b'(') if length == 3 && byte_at(text, start + 3) == b')' => {
            let rest = start + 4 + usize::from(byte_at(text, start + 4) == b' ');
            let shapes: &[&[usize]] = if text[start] == b'0' { &[&[4, 4], &[3, 4]] } else { &[&[3, 4]] };
            shapes.iter().find_map(|shape| grouped(text, rest, shape, b"-. ")).map(span(Kind::Phone, start - 1))
        }
        // Part of a UUID, a fraction or a version.
        (b'0'..=b'9' | b'a'..=b'f' | b'A'..=b'F', b'-' | b'.')
            if !text[..start].ends_with(b"1-") || !starts_word(text, start - 2) =>
        {
            (length >= 14 && before(text, start, 2).is_ascii_alphabetic())
                .then(|| card(text, start, length))?
                .map(span(Kind::Card, start))
        }
        _ if !starts_word(text, start) => None,
        _ if text[start] == b'0' => {
            let is_abroad = byte_at(text, start + 1) == b'0';
            let mut shapes =
                NATIONAL.iter().filter(|shape| shape[0] == length && is_abroad == (**shape == [4, 2, 4, 4]));
            // With no check digits to go by, a row of more numbers is taken for what it looks like.
            let stands_alone = |end: &usize| byte_at(text, *end) != b' ' || !byte_at(text, end + 1).is_ascii_digit();
            shapes
                .find_map(|shape| {
                    grouped(text, start, shape, if shape.len() == 5 { b"- ." } else { b"- " }).filter(stands_alone)
                })
                .map(span(Kind::Phone, start))
        }
        _ if length == 3 && text[start] >= b'2' => {
            grouped(text, start, &[3, 3, 4], b"-.").map(span(Kind::Phone, start))
        }
        _ => card(text, start, length).map(span(Kind::Card, start)),
    }
}

/// The end of digits in groups of these lengths with one kind of separator, if nothing longer goes on from them.
fn grouped(text: &[u8], start: usize, lengths: &[usize], separators: &[u8]) -> Option<usize> {
    let (separator, mut end) = (byte_at(text, start + lengths[0]), start);
    for (i, length) in lengths.iter().enumerate() {
        if i > 0 {
            (byte_at(text, end) == separator && separators.contains(&separator)).then_some(())?;
            end += 1;
        }
        text.get(end..end + length).filter(|group| group.iter().all(u8::is_ascii_digit))?;
        end += length;
    }
    let (next, after) = (byte_at(text, end), byte_at(text, end + 1));
    let goes_on = next.is_ascii_alphanumeric()
        || ((matches!(next, b'.' | b'-') || (next == b':' && lengths.len() > 1)) && after.is_ascii_hexdigit());
    (!goes_on).then_some(end)
}

fn digits(text: &[u8]) -> impl DoubleEndedIterator<Item = u32> {
    text.iter().filter(|byte| byte.is_ascii_digit()).map(|byte| u32::from(byte - b'0'))
}

fn card(text: &[u8], start: usize, first_group: usize) -> Option<usize> {
    let is_card = |end: &usize| {
        let number = &text[start..*end];
        let issued = matches!(
            (digits(number).take(4).fold(0, |issuer, digit| issuer * 10 + digit), digits(number).count()),
            (2200..=2720 | 3528..=3589 | 4000..=5599 | 6011 | 6200..=6299 | 6440..=6599, 16 | 19)
                | (3400..=3499 | 3700..=3799, 15)
                | (3000..=3059 | 3600..=3699 | 3800..=3899, 14)
        );
        let luhn = |(i, digit): (usize, u32)| if i % 2 == 0 { digit } else { digit * 2 % 10 + digit / 5 };
        issued && digits(number).rev().enumerate().map(luhn).sum::<u32>() % 10 == 0
    };
    let shapes = CARDS.iter().filter(|shape| shape[0] == first_group);
    let end = shapes.filter_map(|shape| grouped(text, start, shape, b"- ")).find(is_card)?;
    let separator = run_start(text, start, |byte| matches!(byte, b'"' | b'\'' | b'\\' | b' '));
    let under_id = matches!(before(text, separator, 1), b'=' | b':') && names_an_id(name_before(text, separator - 1));
    (!under_id || first_group == 4).then_some(end)
}

/// `start` follows the plus sign.
fn international(text: &[u8], start: usize) -> Option<usize> {
    let (mut end, mut count, mut gap, mut dots) = (start, 0, 0, 0);
    for (at, byte) in text.iter().enumerate().skip(start) {
        match byte {
            b'0'..=b'9' if count < 16 => (end, count, gap) = (at + 1, count + 1, 0),
            // Once it is long enough, what follows a space is something else.
            b' ' if count >= 13 || (count >= 10 && at - start == count) => break,
            b' ' | b'-' | b'.' | b'(' | b')' if gap < 2 => (gap, dots) = (gap + 1, dots + usize::from(*byte == b'.')),
            _ => break,
        }
    }
    let is_amount = end - start == count + 1 && dots > 0 && text[start..end].iter().skip(4).any(|byte| *byte == b'.');
    let ends_well = !byte_at(text, end).is_ascii_digit() && byte_at(text, end) != b':';
    (text[start] != b'0' && (8..=15).contains(&count) && !is_amount && ends_well).then_some(end)
}

fn iban(text: &[u8], start: usize) -> Option<usize> {
    // The shortest there is. Most words end sooner, and are spared the search for a country.
    text.get(start + 4..start + 15).filter(|rest| rest.iter().all(|b| b.is_ascii_alphanumeric() || *b == b' '))?;
    let country =
        IBANS.as_bytes().chunks(5).find(|country| country[..2].eq_ignore_ascii_case(&text[start..start + 2]))?;
    let (length, mut end) = (digits(country).fold(0, |length, digit| length * 10 + digit), start);
    for i in 0..length {
        end += usize::from(i % 4 == 0 && byte_at(text, end) == b' ');
        byte_at(text, end).is_ascii_alphanumeric().then_some(())?;
        end += 1;
    }
    let values = text[start + 4..end].iter().chain(&text[start..start + 4]).filter_map(|b| char::from(*b).to_digit(36));
    let remainder = values.fold(0, |sum, value| (sum * if value < 10 { 10 } else { 100 } + value) % 97);
    (remainder == 1 && !byte_at(text, end).is_ascii_alphanumeric()).then_some(end)
}

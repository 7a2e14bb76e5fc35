//! The page that every problem's `type` points to.

use onceward::Code;

#[test]
fn every_code_has_an_entry_with_its_status() {
    let page = include_str!("../../docs/errors.md");
    for code in Code::ALL {
        let retryable = if code.is_retryable() { "retryable" } else { "not retryable" };
        let entry = format!("\n### {}\n\n{}, {retryable}.", code.as_str(), code.status().as_u16());
        assert!(page.contains(&entry), "docs/errors.md lacks: {entry}");
    }
    assert_eq!(page.matches("\n### ").count(), Code::ALL.len());
}

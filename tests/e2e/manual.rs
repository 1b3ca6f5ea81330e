//! The manual's examples are true.

use crate::harness::*;
use std::fs;

#[test]
fn every_configuration_example_is_valid_as_it_stands() {
    let (rook, certificates) = (Rook::homeless(), need!(server::certificates()));
    rook.write("ca.crt", fs::read(certificates.path().join("ca.crt")).unwrap());
    let pages = fs::read_dir(in_tree("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([in_tree("README.md").into()]);
    let mut examples = vec![fs::read_to_string(in_tree("config/examples/gaterook.toml")).unwrap()];
    for page in pages.map(|path| fs::read_to_string(path).unwrap()) {
        examples.extend(page.split("```toml\n").skip(1).map(|rest| rest.split_once("```").unwrap().0.to_owned()));
    }
    assert!(examples.len() > 10);
    for example in examples {
        let ran = rook.without_passphrase(&["config", "check", &rook.write("example.toml", &example)]);
        assert_eq!(ran.code, 0, "{example}\n{}", ran.stderr);
    }
}

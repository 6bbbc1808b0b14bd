//! `portgroup` and `libvirt.xslt`.

use crate::folder::{Folder, errors, load, machine};

const STYLESHEET: &str = r#"<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform"/>"#;

#[test]
fn only_an_existing_network_has_portgroups() {
    let networks = "networks: {lan: {mode: existing, portgroup: usual}, nat: }\n";
    let spec = load(&format!(
        "{networks}defaults: {{image: base, portgroup: dmz}}\nmachines: {{a: {{network: lan}}, b: {{network: nat}}}}"
    ));
    assert_eq!(spec.networks["lan"].portgroup(), "usual");
    assert_eq!(["a", "b"].map(|name| machine(&spec, name).nics[0].portgroup()), ["dmz", ""]);
    let own = "machines: {a: {image: base, network: lan, extra_nics: {b: {network: nat, portgroup: dmz}}}}";
    assert!(errors(&format!("{networks}{own}")).contains("network `nat` has no portgroups"));
    assert!(errors("networks: {nat: {portgroup: dmz}}").contains("`portgroup` makes no sense with `mode: nat`"));
}

#[test]
fn a_stylesheet_is_text_or_a_file() {
    let folder = Folder::new().with("a.xsl", STYLESHEET);
    let body = |xslt: &str| format!("machines: {{a: {{image: base, libvirt: {{xslt: {xslt}}}}}}}");
    for xslt in ["{file: a.xsl}", &format!("'{STYLESHEET}'")] {
        assert_eq!(folder.load(&body(xslt)).spec.machines[0].xslt, STYLESHEET);
    }
    let cases = [
        ("a.xsl", "reads a file"),
        ("<a>", "no XML"),
        ("<a/>", "no XSLT stylesheet"),
        ("{secret: a}", "as text, or a `file`"),
    ];
    for (xslt, words) in cases {
        let errors = folder.errors(&body(xslt));
        assert!(errors.contains(words), "{errors}");
    }
}

//! Portgroups and stylesheets.

use steading_tests::halting_spec;

const NETWORK: &str = "<network><name>lan</name><forward mode='nat'/><bridge name='br-lan' stp='off'/>
    <ip address='10.40.0.1' prefix='24'/>
    <portgroup name='usual' default='yes'/>
    <portgroup name='strict' trustGuestRxFilters='no'/><portgroup name='open' trustGuestRxFilters='yes'/></network>";

fn stylesheet(templates: &str) -> String {
    format!(
        r#"<?xml version="1.0" ?>
        <xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
          <xsl:output omit-xml-declaration="yes" indent="yes"/>
          <xsl:template match="node()|@*"><xsl:copy><xsl:apply-templates select="node()|@*"/></xsl:copy></xsl:template>
          {templates}
        </xsl:stylesheet>"#
    )
}

fn adding_serial_port(port: u32) -> String {
    stylesheet(&format!(
        r#"<xsl:template match="/domain/devices"><xsl:copy><xsl:apply-templates select="node()|@*"/>
             <serial type="null"><target port="{port}"/></serial></xsl:copy></xsl:template>
           <xsl:template match="/domain/clock/@offset"><xsl:attribute name="offset">localtime</xsl:attribute></xsl:template>"#
    ))
}

lab_tests! {
    fn a_portgroup_takes_effect_and_is_kept_to(host) {
        host.write("lan.xml", NETWORK);
        host.virsh("'net-define lan.xml; net-start lan'");
        let spec = |own: &str| halting_spec(&format!("networks: {{lan: {{mode: existing, portgroup: strict}}}}\nmachines: {{box: {{{own}}}}}"));
        // The network's port has what the portgroup brings. Bandwidth would need a kernel with libvirt's queues.
        let port = || host.run("virsh net-port-dumpxml lan $(virsh -q net-port-list lan)");
        host.apply(&spec("portgroup: opne"), "").exits(1).says("no portgroup opne").says("usual, strict, open");
        host.converge(&spec(""));
        port().says("<group>strict</group>").says("trustGuest='no'");

        let open = spec("portgroup: open, restart: manual");
        host.apply(&open, "").exits(0);
        host.steading("plan s.yaml").says("wait for `steading machine reboot box`: portgroup");
        host.steading("machine reboot box --force").exits(0);
        port().says("<group>open</group>").says("trustGuest='yes'");

        host.run("virsh dumpxml --inactive s-box | sed \"s/portgroup='open'/portgroup='strict'/\" >box.xml; virsh define box.xml").ok();
        host.steading("plan s.yaml").says("portgroup").says("changed by hand");
        host.converge(&open);

        host.apply(&open.replace(", portgroup: strict", "").replace("portgroup: open, ", ""), "").exits(0);
        assert!(!host.virsh("dumpxml --inactive s-box").contains("portgroup="));
    }

    fn a_stylesheet_is_applied_once_and_may_not_alter_what_is_ours(host) {
        let spec = |cpus: u32| halting_spec(&format!("machines: {{box: {{cpus: {cpus}, restart: manual, libvirt: {{xslt: {{file: box.xsl}}}}}}}}"));
        let trespassing = stylesheet(r#"<xsl:template match="interface/model/@type"><xsl:attribute name="type">e1000</xsl:attribute></xsl:template>"#);
        let added_ports = |view: &str| host.list(&format!("virsh dumpxml s-box {view} | grep -A1 \"<serial type='null'\" | grep -o \"port='.'\""));
        host.write("box.xsl", &trespassing);
        host.apply(&spec(1), "").exits(3).says("`libvirt.xslt` changes the device of `network`");
        assert_eq!(host.list("virsh list --all --name; ls /var/lib/libvirt/p"), [""; 0]);

        host.write("box.xsl", adding_serial_port(1));
        host.converge(&spec(1));
        assert!(host.virsh("dumpxml s-box").contains("<clock offset='localtime'"));
        host.apply(&spec(2), "").exits(0);
        host.steading("machine reboot box --force").exits(0);
        assert_eq!(added_ports(""), ["port='1'"]);
        host.assert_settled(&spec(2));

        let before = host.contents();
        host.write("box.xsl", &trespassing);
        host.apply(&spec(2), "").exits(3).says("`libvirt.xslt` changes");
        host.write("box.xsl", adding_serial_port(2));
        host.apply(&spec(2), "").exits(0).says("libvirt.xslt: applies at next replace");
        assert_eq!(host.contents(), before);
        host.steading("machine replace box --yes").exits(0);
        assert_eq!(added_ports(""), ["port='2'"]);
        host.assert_settled(&spec(2));
    }
}

<domain type='kvm'>
  <name>theirs</name>
  <uuid>0a1b2c3d-0000-4000-8000-000000000001</uuid>
  <metadata>
    <steading:mark xmlns:steading="urn:steading:mark:1" id="0a1b2c3d-0000-4000-8000-000000000001" controllers="c" stack="s" stack-id="i" name="db"/>
    <notes:notes xmlns:notes="urn:steading:notes:1">{"restarts":2,"seed_network":"5f1c","seed_is_stale":true,"xslt":"9a","claimed":["description"],"copies":["/a","/b"],"switching":["/a"],"snapshots":[{"name":"before","taken":1800000000,"disks":["/a"],"void":true}]}</notes:notes>
    <adopted:adopted xmlns:adopted="urn:steading:adopted:1">{"devices":{"boot":{"identity":"/a","drive":"vda"},"nic":{"identity":"52:54:00:00:00:01"}},"stale":["ua-old"],"nvram":"/vars.fd"}</adopted:adopted>
  </metadata>
</domain>

<domain type='qemu'>
  <name>s-db</name>
  <uuid>80decd07-582c-4453-b86e-a329ab8c13e0</uuid>
  <metadata>
    <tags:tags xmlns:tags="urn:steading:tags:1">a b</tags:tags>
    <steading:mark xmlns:steading="urn:steading:mark:1" id="80decd07-582c-4453-b86e-a329ab8c13e0" controllers="3110875ba9c38d60" stack="s" stack-id="c7c0885b-b6ec-4f8c-9cef-686c262d6456" name="db"/>
    <life:started xmlns:life="urn:steading:life:1"/>
    <notes:notes xmlns:notes="urn:steading:notes:1">{"restarts":0,"seed_network":"sha256:8a8d8fcb8afb943cd734be12a22b6e92df0090cccdd1c1896bb309107210c318","seed_is_stale":false,"xslt":"sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855","claimed":[],"copies":[],"switching":[],"snapshots":[{"name":"before","taken":1798912918,"disks":["/var/lib/libvirt/p/s-db.80decd07.qcow2","/var/lib/libvirt/p/s-db.data.f4ab9da9.qcow2"],"void":false}]}</notes:notes>
  </metadata>
  <memory unit='KiB'>32768</memory>
  <currentMemory unit='KiB'>32768</currentMemory>
  <vcpu placement='static'>1</vcpu>
  <os>
    <type arch='x86_64' machine='pc-i440fx-7.2'>hvm</type>
  </os>
  <features>
    <acpi/>
    <apic/>
  </features>
  <cpu mode='maximum' check='none'>
    <topology sockets='1' dies='1' cores='1' threads='1'/>
  </cpu>
  <clock offset='utc'/>
  <on_poweroff>destroy</on_poweroff>
  <on_reboot>restart</on_reboot>
  <on_crash>destroy</on_crash>
  <devices>
    <emulator>/usr/bin/qemu-system-x86_64</emulator>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2' discard='unmap'/>
      <source file='/var/lib/libvirt/p/s-db.80decd07.qcow2'/>
      <target dev='vda' bus='virtio'/>
      <boot order='1'/>
      <alias name='ua-steading-boot'/>
      <address type='pci' domain='0x0000' bus='0x00' slot='0x05' function='0x0'/>
    </disk>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2' discard='unmap'/>
      <source file='/var/lib/libvirt/p/s-db.data.f4ab9da9.qcow2'/>
      <target dev='vdb' bus='virtio'/>
      <serial>data</serial>
      <alias name='ua-steading-disk-data-f4ab9da9'/>
      <address type='pci' domain='0x0000' bus='0x00' slot='0x06' function='0x0'/>
    </disk>
    <disk type='file' device='cdrom'>
      <driver name='qemu' type='raw'/>
      <source file='/var/lib/libvirt/p/s-db.80decd07.seed.iso'/>
      <target dev='hda' bus='ide'/>
      <readonly/>
      <alias name='ua-steading-seed'/>
      <address type='drive' controller='0' bus='0' target='0' unit='0'/>
    </disk>
    <controller type='usb' index='0' model='none'/>
    <controller type='pci' index='0' model='pci-root'/>
    <controller type='ide' index='0'>
      <address type='pci' domain='0x0000' bus='0x00' slot='0x01' function='0x1'/>
    </controller>
    <controller type='virtio-serial' index='0'>
      <address type='pci' domain='0x0000' bus='0x00' slot='0x04' function='0x0'/>
    </controller>
    <interface type='network'>
      <mac address='52:54:00:4c:cb:c9'/>
      <source network='s-lab'/>
      <model type='virtio'/>
      <alias name='ua-steading-nic'/>
      <rom enabled='no'/>
      <address type='pci' domain='0x0000' bus='0x00' slot='0x03' function='0x0'/>
    </interface>
    <serial type='pty'>
      <log file='/var/log/libvirt/qemu/s-db.80decd07.console.log' append='on'/>
      <target type='isa-serial' port='0'>
        <model name='isa-serial'/>
      </target>
    </serial>
    <console type='pty'>
      <log file='/var/log/libvirt/qemu/s-db.80decd07.console.log' append='on'/>
      <target type='serial' port='0'/>
    </console>
    <channel type='unix'>
      <target type='virtio' name='org.qemu.guest_agent.0'/>
      <address type='virtio-serial' controller='0' bus='0' port='1'/>
    </channel>
    <input type='mouse' bus='ps2'/>
    <input type='keyboard' bus='ps2'/>
    <audio id='1' type='none'/>
    <video>
      <model type='vga' vram='16384' heads='1' primary='yes'/>
      <address type='pci' domain='0x0000' bus='0x00' slot='0x02' function='0x0'/>
    </video>
    <memballoon model='virtio'>
      <address type='pci' domain='0x0000' bus='0x00' slot='0x07' function='0x0'/>
    </memballoon>
    <rng model='virtio'>
      <backend model='random'>/dev/urandom</backend>
      <address type='pci' domain='0x0000' bus='0x00' slot='0x08' function='0x0'/>
    </rng>
  </devices>
</domain>


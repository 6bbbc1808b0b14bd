//! Holds our definitions to the descriptors that are compiled into talosctl.

use std::{collections::BTreeMap, env, fs, path::Path};

use prost::{Message, encoding::decode_varint};
use prost_types::{DescriptorProto, EnumDescriptorProto, FileDescriptorProto};

/// What came with Talos 1.13, which the talosctl of the tests does not know.
const NEWER: [&str; 4] =
    ["machine.ImageService", "machine.LifecycleService", "machine.InstallArtifactsSource", "common.ContainerdInstance"];

/// The descriptor that `bytes` begins with, if any: a name, a package, and further fields in order up to `syntax`.
fn descriptor_at(bytes: &[u8]) -> Option<FileDescriptorProto> {
    let [0x0A, length, rest @ ..] = bytes else { return None };
    let (name, rest) = rest.split_at_checked(usize::from(*length))?;
    if rest.first() != Some(&0x12) || !name.ends_with(b".proto") {
        return None;
    }
    let (mut rest, mut last) = (bytes, 0);
    while last < 12 {
        let key = decode_varint(&mut rest).ok()?;
        last = Some(key >> 3).filter(|field| (last..=12).contains(field))?;
        let value = decode_varint(&mut rest).ok()?;
        if key & 7 == 2 {
            rest = rest.get(usize::try_from(value).ok()?..)?;
        }
    }
    FileDescriptorProto::decode(&bytes[..bytes.len() - rest.len()]).ok()
}

/// Everything that decides what goes over the wire, by full name.
#[derive(Default)]
struct Facts(BTreeMap<String, String>);

impl Facts {
    fn of(files: impl IntoIterator<Item = FileDescriptorProto>) -> Self {
        let mut facts = Self::default();
        for file in files.into_iter().filter(|file| file.package() != "google.protobuf") {
            facts.add_types(file.package(), &file.message_type, &file.enum_type);
            for service in &file.service {
                for call in &service.method {
                    let shape =
                        (call.client_streaming(), call.input_type(), call.server_streaming(), call.output_type());
                    facts
                        .0
                        .insert(format!("{}.{}/{}", file.package(), service.name(), call.name()), format!("{shape:?}"));
                }
            }
        }
        facts
    }

    fn add_types(&mut self, scope: &str, messages: &[DescriptorProto], enums: &[EnumDescriptorProto]) {
        for message in messages {
            let scope = format!("{scope}.{}", message.name());
            for field in &message.field {
                let shape =
                    (field.number(), field.label(), field.r#type(), field.type_name(), field.oneof_index.is_some());
                self.0.insert(format!("{scope}.{}", field.name()), format!("{shape:?}"));
            }
            self.add_types(&scope, &message.nested_type, &message.enum_type);
        }
        for choice in enums {
            for value in &choice.value {
                self.0.insert(format!("{scope}.{}.{}", choice.name(), value.name()), value.number().to_string());
            }
        }
    }
}

#[test]
#[ignore = "needs talosctl in STEADING_TEST_TOOLS"]
fn talosctl_has_every_call_field_and_value_as_we_define_it() {
    let tools = env::var_os("STEADING_TEST_TOOLS").expect("STEADING_TEST_TOOLS is not set");
    let program = fs::read(Path::new(&tools).join("talosctl")).unwrap();
    let starts = (0..program.len()).filter(|at| program[*at] == 0x0A);
    let theirs = Facts::of(starts.filter_map(|at| descriptor_at(&program[at..]))).0;

    let files = fs::read_dir("api").unwrap().map(|entry| entry.unwrap().file_name());
    let ours = Facts::of(protox::compile(files, ["api"]).unwrap().file).0;
    assert!(ours.contains_key("machine.MachineService/Bootstrap"));

    let wrong: Vec<_> = ours
        .iter()
        .filter(|(name, shape)| match theirs.get(*name) {
            Some(real) => real != *shape,
            None => !NEWER.iter().any(|newer| name.starts_with(newer)),
        })
        .map(|(name, shape)| format!("{name}: ours is {shape}, and talosctl's is {:?}", theirs.get(name)))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

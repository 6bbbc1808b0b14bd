//! Anti-affinity groups. Nova can change nothing about one, not even its name.

use crate::mark::{self, owned};
use crate::resources::ServerGroup;
use crate::survey::{Kind, name_of};
use crate::{OpenStack, Result};
use serde_json::json;
use steading_driver::DriverError;
use steading_model::target::Object;

const POLICY: &str = "anti-affinity";
/// The microversion that has one `policy` for a list of `policies`.
const SINGLE_POLICY: u32 = 64;

impl ServerGroup {
    /// Whether no two of its servers may share a hypervisor.
    pub fn spreads(&self) -> bool {
        (self.policy == POLICY || self.policies == [POLICY])
            && self.rules["max_server_per_host"].as_u64().unwrap_or(1) == 1
    }
}

impl OpenStack {
    pub(crate) async fn ensure_server_group(&self, object: &Object) -> Result<()> {
        if !owned(&self.api.list::<ServerGroup>(&[]).await?, &object.id).is_empty() {
            return Ok(());
        }
        let mut fields = json!({"name": format!("{} {}", object.platform_name, mark::text(&object.id, ""))});
        if self.api.microversion().await? >= SINGLE_POLICY {
            fields["policy"] = json!(POLICY);
        } else {
            fields["policies"] = json!([POLICY]);
        }
        self.api.create::<ServerGroup>(fields).await?;
        Ok(())
    }

    pub(crate) async fn remove_server_group(&self, object: &Object) -> Result<()> {
        for group in owned(&self.api.list::<ServerGroup>(&[]).await?, &object.id) {
            // Nova would not object.
            if let Some(member) = group.members.first().filter(|_| object.is_adopted()) {
                let user = format!("server {}", name_of(&self.survey(&[Kind::Servers]).await?.servers, member));
                return Err(DriverError::InUse { name: format!("server group {}", object.platform_name), user });
            }
            self.api.delete::<ServerGroup>(&group.id).await?;
        }
        Ok(())
    }
}
